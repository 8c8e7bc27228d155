#include "bindings/java/native/loan.h"

#include <new>

namespace optim::java {
namespace {

// A tensor's words, as Tensor.java writes them. Its shape follows, and then any strides.
enum Word {
  kDtype,
  kRank,
  kStrided,
  kInArray,
  kStart,
  kIdentityHash,
  kDevice,
  kDeviceIndex,
  kGpuData,
  kStream,
  kHeaderWords
};

// A frame holds a limited number of references, but frames can be stacked.
constexpr jint kReferencesPerFrame = 256;

void* to_pointer(int64_t word) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): Java can only hold an address as a long.
  return reinterpret_cast<void*>(word);
}

}  // namespace

Loan::~Loan() {
  unpin();
  for (; frames_ > 0; --frames_) env_->PopLocalFrame(nullptr);
}

size_t Loan::add_array(jarray array) {
  arrays_.push_back({.object = array, .written = true});
  return arrays_.size() - 1;
}

size_t Loan::add_tensors(jobjectArray packed) {
  const jsize count = env_->GetArrayLength(packed) - 1;
  auto* source = static_cast<jlongArray>(env_->GetObjectArrayElement(packed, count));
  const jsize length = env_->GetArrayLength(source);
  auto& [words, views] = lists_.emplace_back();
  words.resize(length);
  env_->GetLongArrayRegion(source, 0, length, reinterpret_cast<jlong*>(words.data()));
  env_->DeleteLocalRef(source);

  views.reserve(count);
  const bool written = words[0] != 0;
  const int64_t* next = words.data() + 1;
  for (jsize i = 0; i < count; ++i) {
    const int64_t* shape = next + kHeaderWords;
    const int64_t rank = next[kRank];
    views.push_back(OPTIM_TENSOR(nullptr, static_cast<optim_dtype>(next[kDtype]),
                                 static_cast<int32_t>(rank), shape));
    optim_tensor& view = views.back();
    if (next[kStrided] != 0) view.strides = shape + rank;
    if (next[kInArray] != 0) {
      const size_t array = find_or_add(packed, i, next[kIdentityHash]);
      arrays_[array].written |= written;
      placements_.push_back({&view, array, next[kStart]});
    } else if (next[kDevice] == OPTIM_DEVICE_CPU) {
      view.data = to_pointer(next[kStart]);
    } else {
      view.device = static_cast<optim_device>(next[kDevice]);
      view.device_index = next[kDeviceIndex];
      view.data = to_pointer(next[kGpuData]);
      view.byte_offset = next[kStart];
      view.stream = to_pointer(next[kStream]);
    }
    next = shape + (view.strides != nullptr ? 2 * rank : rank);
  }
  return lists_.size() - 1;
}

// A JVM may answer a pin with a copy. Two copies of one array would hide an overlap from the
// library, and the second to be written back would undo the first.
size_t Loan::find_or_add(jobjectArray packed, jsize position, int64_t identity_hash) {
  if (arrays_by_hash_.size() == frames_ * kReferencesPerFrame) {
    if (env_->PushLocalFrame(kReferencesPerFrame + 1) != JNI_OK) throw std::bad_alloc();
    ++frames_;
  }
  auto* array = static_cast<jarray>(env_->GetObjectArrayElement(packed, position));
  for (auto [known, end] = arrays_by_hash_.equal_range(identity_hash); known != end; ++known) {
    if (env_->IsSameObject(array, arrays_[known->second].object)) {
      env_->DeleteLocalRef(array);
      return known->second;
    }
  }
  arrays_.push_back({.object = array});
  return arrays_by_hash_.emplace(identity_hash, arrays_.size() - 1)->second;
}

void* Loan::pinned_array(size_t index) {
  pin();
  return arrays_[index].elements;
}

optim_tensor* Loan::pinned_tensors(size_t index) {
  pin();
  return lists_[index].views.data();
}

void Loan::pin() {
  if (pinned_) return;
  for (Array& array : arrays_) {
    array.elements = env_->GetPrimitiveArrayCritical(array.object, nullptr);
    if (array.elements == nullptr) {
      unpin();
      throw std::bad_alloc();
    }
  }
  for (const auto& [view, array, offset] : placements_) {
    view->data = static_cast<char*>(arrays_[array].elements) + offset;
  }
  pinned_ = true;
}

void Loan::unpin() {
  for (auto& [object, written, elements] : arrays_) {
    if (elements == nullptr) continue;
    env_->ReleasePrimitiveArrayCritical(object, elements, written ? 0 : JNI_ABORT);
    elements = nullptr;
  }
}

}  // namespace optim::java
