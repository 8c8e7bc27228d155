// Tests that skip, for test_skips.py to run.
#include <gtest/gtest.h>

TEST(Skipping, Passing) {}
TEST(Skipping, Expected) { GTEST_SKIP() << "hardware: it needs a GPU"; }
TEST(Skipping, Unexpected) { GTEST_SKIP() << "a file is missing"; }
TEST(Skipping, DISABLED_Forgotten) {}
