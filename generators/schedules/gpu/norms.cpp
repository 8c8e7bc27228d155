#include "generators/schedules/gpu/norms.h"

#include "generators/clipping.h"
#include "generators/norm_ranges.h"

namespace optim::gen::gpu {
namespace {

using Halide::cast;
using Halide::Float;
using Halide::Int;
using Halide::Internal::make_const;
using Join = std::function<Expr(const Expr&, const Expr&)>;

Expr sum_of(const Expr& a, const Expr& b) { return a + b; }

Expr in_pairs(std::vector<Expr> terms, const Join& join) {
  for (size_t i = 0; i + 1 < terms.size(); i += 2) terms.push_back(join(terms[i], terms[i + 1]));
  return terms.back();
}

// Joins each of `values` over the group, in a fixed order. `finish` runs on one thread.
void join_threads(Thread& thread, const std::vector<Expr>& values, const Join& join,
                  const std::function<void(const std::vector<Expr>&)>& finish) {
  const Type type = values[0].type();
  std::vector<Pointer> columns;
  for (const Expr& value : values) {
    columns.push_back(thread.shared(abi::kGpuThreads * type.bytes()));
    thread.store(columns.back() + thread_index() * type.bytes(), value);
  }
  const auto gather = [&](const Pointer& column, int count, int stride) {
    std::vector<Expr> terms(count);
    for (int i = 0; i < count; ++i) {
      terms[i] = thread.load(type, column + (thread_index() + i * stride) * type.bytes());
    }
    return thread.let(in_pairs(terms, join));
  };
  constexpr int kLeft = 8;
  thread.barrier();
  thread.when(thread_index() < kLeft, [&] {
    for (const Pointer& column : columns) {
      const Expr part = gather(column, abi::kGpuThreads / kLeft, kLeft);
      thread.store(column + thread_index() * type.bytes(), part);
    }
  });
  thread.barrier();
  thread.when(thread_index() == 0, [&] {
    std::vector<Expr> totals(columns.size());
    for (size_t i = 0; i < totals.size(); ++i) totals[i] = gather(columns[i], kLeft, 1);
    finish(totals);
  });
}

void store_norm_at(Thread& thread, const Pointer& norm, const Expr& root, const Expr& factor) {
  thread.store(norm + offsetof(abi::Norm, root), root);
  thread.store(norm + offsetof(abi::Norm, factor), factor);
}

Expr load_norm(Thread& thread, const Pointer& norm, Type type) {
  const Expr root = thread.load(type, norm + offsetof(abi::Norm, root));
  const Expr factor = thread.load(type, norm + offsetof(abi::Norm, factor));
  return thread.let(cast<double>(root) / cast<double>(factor));
}

// The group's threads take the indices under `count` in turn.
void share_out(Thread& thread, const Expr& count, const std::function<void(const Expr&)>& body) {
  const Expr turns = (count - thread_index() + abi::kGpuThreads - 1) / abi::kGpuThreads;
  thread.repeat(thread.let(turns),
                [&](const Expr& turn) { body(turn * abi::kGpuThreads + thread_index()); });
}

// A power of two near the factor's root, if an f32 might not hold the factor itself.
Expr coarse_part(const Expr& factor) {
  constexpr int kBias = 1023;
  const Expr exponent = cast<int32_t>(Halide::reinterpret<uint64_t>(abs(factor)) >> 52) - kBias;
  const Expr root = Halide::reinterpret<double>(cast<uint64_t>(exponent / 2 + kBias) << 52);
  return select(factor == 0 || abs(exponent) < abi::kOrdinaryExponent, 1, root);
}

}  // namespace

Squares::Squares(Thread& thread, Type type) : thread_(thread), type_(type) {
  const abi::SquareScales scales = abi::square_scales(type.bits() == 64);
  for (const double factor : {1.0, scales.for_huge, scales.for_tiny}) {
    sums_.push_back(
        {make_const(type, factor), thread.local(cast(type, 0)), thread.local(cast(type, 0))});
  }
}

void Squares::add(const std::vector<Expr>& values) {
  for (const auto& [factor, total, lost] : sums_) {
    std::vector<Expr> squares;
    for (const Expr& value : values) {
      const Expr scaled = thread_.let(is_const_one(factor) ? value : value * factor);
      squares.push_back(scaled * scaled);
    }
    const Expr term = thread_.let(in_pairs(squares, sum_of));
    const Expr before = thread_.get(total);
    const Expr after = thread_.let(before + term);
    thread_.set(total, after);
    thread_.set(lost, thread_.get(lost) + ((before - after) + term));
  }
}

void Squares::store_norm(const Expr& wanted, const Pointer& norm) {
  std::vector<Expr> totals;
  for (const Sum& sum : sums_) {
    const Expr total = thread_.get(sum.total);
    totals.push_back(select(is_finite(total), total + thread_.get(sum.lost), total));
  }
  join_threads(thread_, totals, sum_of, [&](const std::vector<Expr>& sums) {
    const Expr huge = is_inf(sums[0]);
    const Expr tiny =
        sqrt(sums[0]) < make_const(type_, abi::square_scales(type_.bits() == 64).tiny);
    thread_.when(wanted, [&] {
      store_norm_at(thread_, norm, sqrt(select(huge, sums[1], tiny, sums[2], sums[0])),
                    select(huge, sums_[1].factor, tiny, sums_[2].factor, sums_[0].factor));
    });
  });
}

Expr unscaled(Thread& thread, const Expr& factor, const Expr& loss_scale) {
  const Thread::Local result = thread.local(factor);
  thread.when(loss_scale != 0, [&] {
    thread.set(result, factor * (1 / thread.load(Float(64), in_component(0, loss_scale))));
  });
  return thread.get(result);
}

void store_verdict(Thread& thread, const Pointer& verdict, const Expr& factor, const Expr& skip) {
  using abi::Verdict;
  const Expr coarse = thread.let(coarse_part(factor));
  for (size_t at = 0; const Expr& part : {coarse, factor / coarse}) {
    thread.store(verdict + offsetof(Verdict, narrow) + at, cast<float>(part));
    thread.store(verdict + offsetof(Verdict, wide) + at, part);
    at += sizeof(abi::Number);
  }
  thread.store(verdict + offsetof(Verdict, skip), cast<int32_t>(skip));
}

Program fold_program() {
  using abi::Fold;
  Thread thread;
  const auto field = [&](size_t offset) {
    return thread.load(Int(32), record(group_index(), sizeof(Fold)) + offset);
  };
  const Expr first = field(offsetof(Fold, first));
  const Expr wide = field(offsetof(Fold, wide));
  const Thread::Local total = thread.local(Expr(0.0));
  share_out(thread, field(offsetof(Fold, count)), [&](const Expr& index) {
    const Pointer norm = in_results(first + index * static_cast<int>(sizeof(abi::Norm)));
    const Expr part =
        select(wide != 0, load_norm(thread, norm, Float(64)), load_norm(thread, norm, Float(32)));
    thread.set(total, join_norms(thread.get(total), part));
  });
  join_threads(thread, {thread.get(total)}, join_norms, [&](const std::vector<Expr>& joined) {
    store_norm_at(thread, in_results(field(offsetof(Fold, out))), joined[0], Expr(1.0));
  });
  return thread.finish();
}

Program decide_program() {
  using abi::Clipping;
  using abi::Verdict;
  Thread thread;
  const auto field = [&](const Expr& group, Type type, size_t offset) {
    return thread.load(type, record(group, sizeof(abi::Decision)) + offset);
  };
  const auto factor_of = [&](const Expr& group) {
    return unscaled(thread, field(group, Float(64), offsetof(Clipping, factor)),
                    field(group, Int(64), offsetof(abi::Decision, loss_scale)));
  };
  const auto clip_of = [&](const Expr& group) {
    const Pointer measured = in_results(field(group, Int(32), offsetof(Clipping, norm)));
    return GroupClip{thread.let(load_norm(thread, measured, Float(64)) * abs(factor_of(group))),
                     field(group, Float(64), offsetof(Clipping, max_group_norm)),
                     field(group, Float(64), offsetof(Clipping, max_grad_norm))};
  };

  const Thread::Local whole = thread.local(Expr(0.0)), clipped = thread.local(Expr(0.0));
  share_out(thread, record_count(), [&](const Expr& group) {
    const GroupClip own = clip_of(group);
    thread.set(whole, join_norms(thread.get(whole), own.norm));
    thread.set(clipped, join_norms(thread.get(clipped), thread.let(own.clipped_norm())));
  });
  const Pointer totals = thread.shared(2 * sizeof(double));
  join_threads(thread, {thread.get(whole), thread.get(clipped)}, join_norms,
               [&](const std::vector<Expr>& joined) {
                 thread.store(totals, joined[0]);
                 thread.store(totals + sizeof(double), joined[1]);
               });
  thread.barrier();

  const Expr global_norm = thread.load(Float(64), totals);
  const Expr all_clipped = thread.load(Float(64), totals + sizeof(double));
  share_out(thread, record_count(), [&](const Expr& group) {
    const GroupClip own = clip_of(group);
    const Expr factor = thread.let(own.among_others(factor_of(group), all_clipped));
    const Pointer verdict = in_results(field(group, Int(32), offsetof(Clipping, verdict)));
    store_verdict(thread, verdict, factor, skips(global_norm));
    thread.store(verdict + offsetof(Verdict, norm), own.norm);
    thread.store(verdict + offsetof(Verdict, global_norm), global_norm);
  });
  return thread.finish();
}

}  // namespace optim::gen::gpu
