// One operation over one set of equally shaped tensors, in any formats, with any strides, and
// wherever they lie.
#pragma once

#include <array>
#include <bit>
#include <limits>
#include <memory>
#include <optional>

#include "runtime/engine/reduction.h"

namespace optim {

// Adds one more part to a random key, with SplitMix64.
constexpr uint64_t fold_key(uint64_t key, uint64_t part) {
  key += part + 0x9e3779b97f4a7c15;
  key = (key ^ key >> 30) * 0xbf58476d1ce4e5b9;
  key = (key ^ key >> 27) * 0x94d049bb133111eb;
  return key ^ key >> 31;
}

struct Operand {
  struct Component {
    Address address;
    const int64_t* strides = nullptr;
  };

  Operand() = default;
  Operand(const Tensor& tensor)  // NOLINT(google-explicit-constructor)
      : components{{{tensor.address(), tensor.strides}, {}}}, format(tensor.format) {
    if (!abi::is_packed(format)) return;
    components[1].address = tensor.address() + component_range(format, 0, 0, tensor.elements).end;
  }
  // A 16-bit weight joined with its residual, if that is present.
  Operand(const Tensor& weight, const Tensor& residual);

  [[nodiscard]] int component_count() const { return abi::block_bytes(format)[1] > 0 ? 2 : 1; }
  [[nodiscard]] std::span<const Component> used_components() const {
    return std::span(components).first(component_count());
  }

  std::array<Component, 2> components;
  Format format = Format::kNone;
};

class Job {
 public:
  // Work is cut only between chunks. One is small enough to stay in the L2 cache for a second look.
  static constexpr int64_t kChunk = 16384;

  // `first` is operand 0, and gives the shape.
  Job(const abi::Operation& operation, const Tensor& first) : Job(operation, first, first) {}
  template <typename Source>
  Job(const abi::Operation& operation, const Tensor& like, const Source& first)
      : Job(operation, like.shape, like.elements) {
    with(first);
  }
  // With no operand yet. One whose operands are all contiguous needs no shape.
  Job(const abi::Operation& operation, Shape shape, int64_t elements)
      : elements_(elements), end_(elements), operation_(&operation), shape_(shape) {
    scalars_[abi::kCoarseFactor] = scalars_[abi::kFineFactor] = 1;
    scalars_[abi::kLimit] = std::numeric_limits<double>::infinity();
  }

  // Adds the Operand that these make.
  template <typename... Sources>
  Job& with(const Sources&... sources);
  // Adds one that has a number for each row, column or matrix of those. It lies at the site.
  Job& repeating(const Tensor& tensor, abi::Extent extent, const Matrices& matrices) {
    extents_[count_] = extent;
    matrices_ = matrices;
    repeats_ = true;
    return with(tensor);
  }
  // The operands that it writes are then partial sums of what the operation gives. They lie at the
  // site, and are f64 if any operand is.
  Job& reducing(const abi::Reduction& reduction) {
    reduction_ = reduction;
    reduces_ = true;
    return *this;
  }
  // Only these elements, of which the first starts a block. A sum goes on from the range before.
  Job& within(int64_t begin, int64_t end) {
    begin_ = begin;
    end_ = end;
    return *this;
  }
  // Operand 0 is read as clamp(value * factor, -limit, limit).
  Job& reading(double factor, double limit);
  Job& with_scalars(std::span<const double> rule_scalars, Format of_weight);
  // `step` counts from 1. A GPU folds it into the key itself, which so stays in its table.
  Job& dithered(uint64_t tensor_key, uint64_t step) {
    tensor_key_ = tensor_key;
    step_ = step;
    return *this;
  }
  // Where to compute; null for the host. By default it is where a strided component lies, or else a
  // GPU that has a component, or else the host. Components that lie elsewhere are streamed, and
  // must be contiguous.
  Job& on(Queue* site) {
    site_ = site;
    return *this;
  }
  // Which group of parameters its norm counts towards, or whose verdict it obeys.
  Job& in_group(size_t group) {
    group_ = group;
    return *this;
  }
  // The factor, and whether to run at all, come from Plan::decide().
  Job& gated() {
    gated_ = true;
    return *this;
  }

  // A CUDA kernel will have written its abi::Terms at this address.
  Job& with_terms_at(uintptr_t address) {
    terms_address_ = address;
    return *this;
  }

  // Chooses the site and the order of elements. Call it once, after the above, and say whether the
  // norm of the last operand will be taken.
  void seal(bool measured);

  // ---- Staging a range of the streamed components at the site, one after another.

  struct StreamedComponent {
    int operand, component;
    Address address;  // Of the range.
    int64_t bytes;
    int64_t staged_at;
    bool read, written;
  };
  // Returns the bytes that they take together.
  template <typename Visit>
  int64_t for_each_streamed_component(int64_t begin, int64_t end, const Visit& visit) const;
  [[nodiscard]] int64_t staged_bytes(int64_t begin, int64_t end) const {
    return for_each_streamed_component(begin, end, [](const StreamedComponent&) {});
  }
  // A job for just that range, with nothing streamed.
  [[nodiscard]] Job staged(int64_t begin, int64_t end, const Address& stage) const;

  [[nodiscard]] const abi::Operation& operation() const { return *operation_; }
  [[nodiscard]] std::span<const Operand> operands() const { return {operands_.data(), count_}; }
  [[nodiscard]] std::span<const double> scalars() const { return {scalars_.data(), scalar_count_}; }
  [[nodiscard]] Shape shape() const { return shape_; }
  [[nodiscard]] int64_t elements() const { return elements_; }
  [[nodiscard]] int64_t begin() const { return begin_; }
  [[nodiscard]] int64_t end() const { return end_; }
  [[nodiscard]] uint64_t tensor_key() const { return tensor_key_; }
  [[nodiscard]] uint64_t step() const { return step_; }
  [[nodiscard]] uint64_t random_key() const {
    return step_ == 0 ? 0 : fold_key(tensor_key_, step_) | 1;
  }
  [[nodiscard]] uintptr_t terms_address() const { return terms_address_; }
  [[nodiscard]] size_t group() const { return group_; }
  [[nodiscard]] bool is_gated() const { return gated_; }
  [[nodiscard]] bool only_measures() const { return operation_->writes == 0; }
  [[nodiscard]] bool is_contiguous() const { return contiguous_; }
  [[nodiscard]] bool is_wide() const { return wide_; }
  [[nodiscard]] abi::Signature signature() const { return signature_; }

  [[nodiscard]] bool repeats() const { return repeats_; }
  [[nodiscard]] abi::Extent extent_of(size_t operand) const { return extents_[operand]; }
  [[nodiscard]] const Matrices& matrices() const { return matrices_; }
  [[nodiscard]] bool reduces() const { return reduces_; }
  [[nodiscard]] const abi::Reduction& reduction() const { return reduction_; }
  [[nodiscard]] size_t first_term() const { return std::countr_zero(operation_->writes); }
  // Whether that operand has one number for each element.
  [[nodiscard]] bool has_elements(size_t operand) const {
    return extents_[operand] == abi::Extent::kElement && (!reduces_ || operand < first_term());
  }

  // Once sealed.
  [[nodiscard]] Queue* site() const { return *site_; }
  [[nodiscard]] bool is_streamed() const { return streamed_space_ != nullptr; }
  // One that a streamed job has to do with.
  [[nodiscard]] Space& some_space() const { return *streamed_space_; }
  [[nodiscard]] bool runs_as_it_lies_on(const Queue* site) const {
    return !is_streamed() && *site_ == site;
  }

  // Where the engine that runs it keeps its chunks' norms, and its own.
  int64_t first_norm = 0;
  int64_t norm_index = 0;

 private:
  void choose_site();
  [[nodiscard]] bool lies_at_site(const Operand::Component& component) const;
  [[nodiscard]] bool may_walk_in_memory_order() const;

  // What every pass over the jobs reads comes first.
  int64_t elements_;
  int64_t begin_ = 0, end_;
  std::optional<Queue*> site_;
  Space* streamed_space_ = nullptr;
  const abi::Operation* operation_;
  abi::Signature signature_ = 0;
  Shape shape_;
  uint64_t tensor_key_ = 0, step_ = 0;
  uintptr_t terms_address_ = 0;
  size_t group_ = 0;
  size_t count_ = 0;
  size_t scalar_count_ = abi::kGradScalars;
  bool contiguous_ = true;
  bool all_on_host_ = true;
  bool wide_ = false;
  bool gated_ = false;
  bool repeats_ = false, reduces_ = false;
  std::array<abi::Extent, abi::kMaxOperands> extents_{};
  std::array<double, abi::kMaxScalars> scalars_;
  // Left uninitialised: clearing the unused ones would cost a small tensor a tenth of its step.
  union {
    std::array<Operand, abi::kMaxOperands> operands_;
  };
  Matrices matrices_;
  abi::Reduction reduction_;
};

template <typename... Sources>
Job& Job::with(const Sources&... sources) {
  const Operand& operand = *std::construct_at(&operands_[count_], sources...);
  signature_ |= abi::signature_entry(static_cast<int>(count_++), operand.format);
  wide_ |= operand.format == Format::kF64;
  for (const auto& [address, strides] : operand.components) {
    contiguous_ &= strides == nullptr;
    all_on_host_ &= address.place.space == nullptr;
  }
  return *this;
}

template <typename Visit>
int64_t Job::for_each_streamed_component(int64_t begin, int64_t end, const Visit& visit) const {
  constexpr int64_t kAlignment = 256;
  int64_t staged = 0;
  for (int i = 0; const Operand& operand : operands()) {
    for (int component = 0; component < operand.component_count(); ++component) {
      if (lies_at_site(operand.components[component])) continue;
      const auto [from, to] = component_range(operand.format, component, begin, end);
      visit(StreamedComponent{i, component, operand.components[component].address + from, to - from,
                              staged, (operation_->reads >> i & 1) != 0,
                              (operation_->writes >> i & 1) != 0});
      staged += round_up(to - from, kAlignment);
    }
    ++i;
  }
  return staged;
}

}  // namespace optim
