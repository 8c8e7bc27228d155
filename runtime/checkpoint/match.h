// Fits a checkpoint's parameters and groups to an optimizer's, which may be in another order.
#pragma once

#include "runtime/checkpoint/manifest.h"
#include "runtime/state/store.h"

namespace optim::checkpoint {

// The saved record of each of `params`. Every name must be on both sides, with one shape.
std::vector<const SavedParam*> match_params(const Manifest& manifest,
                                            std::span<const Param> params);

// `groups` with the options that their parameters were saved with.
std::vector<Group> match_groups(const Manifest& manifest, std::span<const Param> params,
                                std::span<const SavedParam* const> saved, std::vector<Group> groups,
                                const Schema& schema);

}  // namespace optim::checkpoint
