// What the C API will do for today's programs once one of its structs has grown.
#include "capi/structs.h"

#include <gtest/gtest.h>

#include <array>

namespace optim::capi {
namespace {

struct Released {
  uint32_t struct_size = sizeof(Released);
  int32_t old_field = 0;
};

struct Grown {
  uint32_t struct_size;
  int32_t old_field;
  int64_t new_field;
};

}  // namespace

OPTIM_RELEASED_WITH(Grown, old_field);

namespace {

TEST(GrownStruct, AnOldArrayIsReadAtItsOwnPitchWithNewFieldsZero) {
  alignas(Grown) const std::array<Released, 3> array{
      {{.old_field = 7}, {.old_field = 8}, {.old_field = 9}}};
  for (size_t i = 0; i < array.size(); ++i) {
    const Grown item = input(reinterpret_cast<const Grown*>(array.data()), i);
    EXPECT_EQ(item.old_field, array[i].old_field);
    EXPECT_EQ(item.new_field, 0);
  }
}

TEST(GrownStruct, AnOldOutputGetsItsOwnFieldsAndNoMore) {
  alignas(Grown) std::array<Released, 2> array{{{}, {.old_field = 8}}};
  Output(reinterpret_cast<Grown*>(array.data()), "out").set({0, 7, -1});
  EXPECT_EQ(array[0].struct_size, sizeof(Released));
  EXPECT_EQ(array[0].old_field, 7);
  EXPECT_EQ(array[1].struct_size, sizeof(Released));
  EXPECT_EQ(array[1].old_field, 8);
}

TEST(GrownStruct, LessThanWasEverReleasedIsRefused) {
  Grown cut{sizeof(Released) - 1, 0, 0};
  EXPECT_THROW(input(&cut), Error);
  EXPECT_THROW(Output(&cut, "out"), Error);
}

}  // namespace
}  // namespace optim::capi
