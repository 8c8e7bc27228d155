#include "compiler/mlir/common_names.h"

#include <algorithm>

#include "runtime/options/schema.h"
#include "runtime/state/store.h"

namespace optim::frontend {

bool is_common_option(std::string_view name) {
  return std::ranges::count(common_options(), name, &Option::key) > 0;
}

bool is_common_slot(std::string_view name) {
  return std::ranges::count(kCommonSlots, name, &SlotSpec::name) > 0;
}

}  // namespace optim::frontend
