// All of a checkpoint but its tensors.
#pragma once

#include <map>

#include "runtime/checkpoint/header.h"
#include "runtime/options/schema.h"
#include "runtime/state_machines/governor.h"
#include "runtime/state_machines/statistics.h"
#include "runtime/state_machines/window.h"

namespace optim::checkpoint {

// Where the state machines stand.
struct SavedProgress {
  Scaler::State scaler;
  bool waiting = false;  // For others who share the scaler.
  Window::Contents window;
  Statistics statistics;
  Governor::State governor;
};

// A value for each option of the schema.
using SavedOptions = std::vector<Value>;

struct SavedParam {
  std::string name;
  std::vector<int64_t> shape;
  std::string dtype;
  size_t group;
};

struct Settings {
  SavedOptions options;  // Of the optimizer and its scaler, and what a new group gets.
  std::vector<SavedOptions> groups;
  SavedProgress progress;
  // By a moment's name, which tells how it is packed. Version 0.1.0 did not record it.
  std::map<std::string, bool> non_negative;
};

struct Manifest : Settings {
  std::vector<SavedParam> params;
};

// Decoding refuses any value that the optimizer could not have held.
std::string encode(const SavedProgress& progress);
SavedProgress decode_progress(std::string_view text);

Metadata encode(const Manifest& manifest, const abi::Rule& rule);
Manifest decode_manifest(const Metadata& metadata, const abi::Rule& rule);

// Those of a state dict. Another library's has only some options of groups: the rest is `present`.
std::string encode(const Settings& settings, const Schema& schema);
Settings decode_settings(std::string_view text, const Schema& schema, Settings present);

}  // namespace optim::checkpoint
