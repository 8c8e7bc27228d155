// What lets a forked child go on. It has only the thread that forked, so whatever another one was
// in the middle of stays half done.
#pragma once

#include <cstdint>
#include <mutex>

#include "runtime/error.h"

namespace optim {

// It tells a process from those that it was forked from. It is never 0, and makes no system call.
int64_t generation();

// About something that a child inherited, and can neither use nor destroy.
class Stranded : public Error {
 public:
  explicit Stranded(const char* message) : Error(Fault::kState, message) {}
};

// Before a GPU is used. Throws Stranded in the child of a process that has used one.
void claim_gpus();

// fork() waits for these two, so a child finds them free and what they guard whole. They serve all
// that optimizers share, and the making of a function's statics, which holds a lock of its own.
std::mutex& packs_mutex();   // While a pack loads.
std::mutex& tables_mutex();  // Briefly, and no other lock is taken under it.

}  // namespace optim
