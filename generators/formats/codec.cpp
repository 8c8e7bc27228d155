#include "generators/formats/codec.h"

namespace optim::gen {

using abi::Format;

std::unique_ptr<Codec> codec_for(Format format) {
  using enum Format;
  switch (format) {
    case kF32:
      return plain_codec(Halide::Float(32));
    case kF64:
      return plain_codec(Halide::Float(64));
    case kBF16:
    case kBF16Plus16:
    case kBF16Plus8:
      return half_codec(Half::kBF16, abi::block_bytes(format)[1] * 8 / abi::kBlock);
    case kF16:
    case kF16Plus16:
    case kF16Plus8:
      return half_codec(Half::kF16, abi::block_bytes(format)[1] * 8 / abi::kBlock);
    case kFraction16:
      return fraction_codec(16);
    case kFraction8:
      return fraction_codec(8);
    case kE4M3:
      return small_float_codec(true, 4, 3);
    case kUE5M3:
      return small_float_codec(false, 5, 3);
    case kUE3M1:
      return small_float_codec(false, 3, 1);
    default:
      return small_int_codec(abi::block_bytes(format)[0] * 8 / abi::kBlock);
  }
}

}  // namespace optim::gen
