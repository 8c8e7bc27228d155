// Predicates for EXPECT_TRUE that explain their failures.
#pragma once

#include <gtest/gtest.h>

#include <initializer_list>
#include <source_location>
#include <string_view>

#include "liboptim.h"
#include "tests/support/numbers.h"

namespace optim_test {

using Words = std::initializer_list<std::string_view>;

// Throws the library's message unless `status` is OPTIM_OK.
void check(optim_status status, std::source_location where = std::source_location::current());

// The call failed with `expected`, and its message holds all of `words`.
testing::AssertionResult fails(optim_status status, optim_status expected, Words words = {});
// The same for OPTIM_ERROR_ARGUMENT.
testing::AssertionResult refused(optim_status status, Words words = {});

// Every element is within absolute + relative * |expected|. A NaN is near nothing.
testing::AssertionResult near(const Values& actual, const Values& expected, double absolute,
                              double relative = 0);

}  // namespace optim_test
