#pragma once

namespace optim::packs {

// Checks the pack in this folder or file, and only then maps its code and adds it to the registry.
// Loading the same pack again does nothing.
void load(const char* path);

}  // namespace optim::packs
