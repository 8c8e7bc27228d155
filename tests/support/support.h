// Everything that a test of the C API needs.
#pragma once

// IWYU pragma: begin_exports
#include <gtest/gtest.h>

#include "liboptim.h"
#include "tests/support/checks.h"
#include "tests/support/device.h"
#include "tests/support/lockstep.h"
#include "tests/support/numbers.h"
#include "tests/support/optimizer.h"
#include "tests/support/options.h"
#include "tests/support/recipes.h"
#include "tests/support/reference_rules.h"
#include "tests/support/tensor.h"
// IWYU pragma: end_exports
