#include "runtime/checkpoint/match.h"
#include "runtime/checkpoint/slots.h"
#include "runtime/error.h"
#include "runtime/optimizer/optimizer.h"
#include "runtime/platform/cpu.h"

namespace optim {
namespace {

// Values from a checkpoint pass the same checks as a caller's arguments, so `refusal` says whose
// fault a refusal is.
template <typename Body>
void explain_failure(Fault refusal, const std::string& context, const Body& body) {
  const platform::FloatMode mode;
  try {
    body();
  } catch (const Error& error) {
    fail(error.fault() == Fault::kArgument ? refusal : error.fault(), context, ": ", error.what());
  }
}

void check_idle(const Window& window, const char* purpose) {
  if (window.phase() == Window::Phase::kIdle) return;
  fail(Fault::kState, "a step is half done: apply or discard what was measured before ", purpose);
}

void check_savable(const Optimizer& optimizer) {
  optimizer.check_whole();
  check_idle(optimizer.window(), "saving");
}

checkpoint::Progress progress_of(const Optimizer& optimizer) {
  return {optimizer.scaler().snapshot().state(), optimizer.scaler().waiting(),
          optimizer.window().contents(), optimizer.statistics(), optimizer.governor().state()};
}

checkpoint::Options options_in(const Optimizer& optimizer, int64_t group) {
  checkpoint::Options values;
  for (const Option& option : optimizer.schema().options()) {
    values.push_back(optimizer.get(group, option.key));
  }
  return values;
}

checkpoint::Settings settings_of(const Optimizer& optimizer) {
  checkpoint::Settings settings{options_in(optimizer, kAllGroups), {}, progress_of(optimizer)};
  for (int64_t group = 0; group < std::ssize(optimizer.groups()); ++group) {
    settings.groups.push_back(options_in(optimizer, group));
  }
  return settings;
}

checkpoint::Manifest manifest_of(const Optimizer& optimizer) {
  check_savable(optimizer);
  checkpoint::Manifest manifest{settings_of(optimizer), {}};
  for (const Param& param : optimizer.store().params()) {
    manifest.params.push_back({param.name,
                               {param.shape.begin(), param.shape.end()},
                               to_string(param.format),
                               param.group});
  }
  return manifest;
}

}  // namespace

void Optimizer::check_whole() const {
  if (damage_ != nullptr) {
    fail(Fault::kState, damage_, " failed while it was writing the state; load a checkpoint again");
  }
}

void Optimizer::save(const char* path) const {
  explain_failure(Fault::kState, concat("cannot save '", path, "'"), [&] {
    checkpoint::Metadata metadata = encode(manifest_of(*this), *rule_);
    checkpoint::write(path, std::move(metadata),
                      checkpoint::slots_to_save(store_, window_.contents()));
  });
}

void Optimizer::load(const char* path) {
  check_overlap({}, {});
  spaces_.check_disks();
  explain_failure(Fault::kCheckpoint, concat("cannot load '", path, "'"), [&] {
    checkpoint::Reader reader(path, checkpoint::header_allowance(store_, groups_.size()));
    const checkpoint::Manifest manifest = checkpoint::decode_manifest(reader.metadata(), *rule_);
    const auto saved = match_params(manifest, store_.params());
    std::vector<Group> groups = match_groups(manifest, store_.params(), saved, groups_, schema());
    checkpoint::SlotLoader slots(reader, store_, placement_, saved, manifest.progress.window);

    damage_ = "a load";
    explain_failure(Fault::kIo, "the state is partly overwritten", [&] { slots.commit(groups); });
    restore(manifest, std::move(groups));
  });
}

void Optimizer::load_options(const char* path) {
  check_idle(window_, "loading options");
  explain_failure(Fault::kCheckpoint, concat("cannot load '", path, "'"), [&] {
    const checkpoint::Reader reader(path, checkpoint::header_allowance(store_, groups_.size()));
    const checkpoint::Manifest manifest = checkpoint::decode_manifest(reader.metadata(), *rule_);
    const auto saved = match_params(manifest, store_.params());
    inherit(manifest.options, match_groups(manifest, store_.params(), saved, groups_, schema()));
    restore(manifest.progress.governor);
  });
}

std::string Optimizer::settings() const {
  check_savable(*this);
  return encode(settings_of(*this), schema());
}

void Optimizer::load_settings(std::string_view json) {
  explain_failure(Fault::kCheckpoint, "cannot load the state dict", [&] {
    const auto saved = checkpoint::decode_settings(json, schema(), settings_of(*this));
    std::vector<Group> groups = groups_;
    for (size_t i = 0; Group& group : groups) group.inherit(saved.groups[i++]);
    restore(saved, std::move(groups));
  });
}

std::string Optimizer::progress() const {
  check_savable(*this);
  return encode(progress_of(*this));
}

void Optimizer::set_progress(std::string_view json) {
  explain_failure(Fault::kCheckpoint, "cannot set the progress",
                  [&] { restore(checkpoint::decode_progress(json)); });
}

void Optimizer::restore(const checkpoint::Progress& progress) {
  scaler_.restore(progress.scaler, progress.waiting);
  window_.restore(progress.window);
  statistics_ = progress.statistics;
  restore(progress.governor);
  damage_ = nullptr;
}

void Optimizer::restore(const checkpoint::Settings& saved, std::vector<Group> groups) {
  // The window first, or its accumulators would be taken for idle ones; the scaler's state last,
  // since a new init_scale resets it.
  window_.restore(saved.progress.window);
  inherit(saved.options, std::move(groups));
  restore(saved.progress);
  // The scale of a run that had no dynamic one is nobody's choice.
  const auto is_dynamic = [](const Value& scale) { return type_of(scale) == Type::kWord; };
  if (is_dynamic(scaler_.get(kLossScale)) && !is_dynamic(saved.options[kLossScale])) {
    scaler_.reset();
  }
}

void Optimizer::inherit(const checkpoint::Options& options, std::vector<Group> groups) {
  defaults_.inherit(options);
  scaler_.inherit(options);
  groups_ = std::move(groups);
  configure_window();
  precision_.request();
}

void Optimizer::restore(const Governor::State& governor) {
  govern();  // A load has changed the options, which would start it afresh.
  governor_.restore(governor);
  govern();
}

}  // namespace optim
