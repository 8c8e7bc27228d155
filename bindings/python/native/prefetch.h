// A step sweeps the caches, so the next finds every Python object cold, and most on a page of their
// own. Waiting for each in turn costs as much as updating a small tensor.
#pragma once

#include "bindings/python/native/torch_layout.h"

#include <algorithm>
#include <span>

namespace optim::python {

// Runs ahead of a loop over objects, of which any may be null. It asks for the objects two batches
// on, for the bodies of those in the next batch, and for what the bodies in this one point to.
class Prefetcher {
 public:
  Prefetcher(std::span<const Ref> objects, size_t batch) : objects_(objects), batch_(batch) {}

  void dicts_after(size_t index) {
    if (!starts_batch(index)) return;
    for (const Ref& dict : batch(index, 1)) {
      if (is(dict, &PyDict_Type)) prefetch_lines(word_of(dict.get(), kDictKeys), 3);
    }
  }

  // Tensors of this `type` are known to have a TorchLayout.
  void tensors_after(size_t index, const PyTypeObject* type) {
    if (!starts_batch(index)) return;
    for (const Ref& tensor : batch(index, 1)) {
      if (is(tensor, type)) prefetch_lines(TorchLayout::impl_of(tensor.get()), 3);
    }
    for (const Ref& tensor : batch(index, 0)) {
      if (is(tensor, type))
        prefetch_lines(word_of(TorchLayout::impl_of(tensor.get()), kStorageOfImpl), 2);
    }
  }

 private:
  // Which word points to that part. Should one be wrong, only speed is lost.
  static constexpr size_t kDictKeys = 4, kStorageOfImpl = 2;

  static bool is(const Ref& object, const PyTypeObject* type) {
    return object.get() != nullptr && Py_TYPE(object.get()) == type;
  }

  // GCC drops a call that only prefetches, unless it is inlined.
  [[gnu::always_inline]] static void prefetch_lines(const char* first, size_t count) {
    constexpr size_t kLineBytes = 64;
    for (size_t line = 0; line < count; ++line) __builtin_prefetch(first + line * kLineBytes);
  }

  std::span<const Ref> batch(size_t index, size_t later) const {
    const auto rest = objects_.subspan(std::min(index + later * batch_, objects_.size()));
    return rest.first(std::min(batch_, rest.size()));
  }

  bool starts_batch(size_t index) {
    if (index < next_) return false;
    next_ = index + batch_;
    for (const Ref& object : batch(index, 2)) __builtin_prefetch(object.get());
    return true;
  }

  std::span<const Ref> objects_;
  size_t batch_;
  size_t next_ = 0;
};

}  // namespace optim::python
