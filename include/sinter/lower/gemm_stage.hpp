#pragma once

#include <string>

#include "sinter/lower/fused_gemm.hpp"
#include "sinter/lower/gemm_finish.hpp"
#include "sinter/lower/gemm_layout.hpp"

namespace sinter::detail {

/// Whether sums that are scaled by a factor only afterwards could leave the range of float.
inline bool is_extreme_factor(double factor) { return !(math::abs(factor) >= 0x1p-30 && math::abs(factor) <= 0x1p30); }

/// About how many scales go with the values of an operand: none, unless it is quantised.
inline Index count_scales(const Operand& values, const GroupScales& scales) {
  return scales.scales == nullptr ? 0 : divide_up(distinct_count(values), scales.group);
}

/// activation(alpha * a @ b + addend + bias), with every operand in the axes [batch..., rows, columns].
template <class Device>
class GemmStage {
 public:
  using Gemm = GemmRemainder (*)(Device, const GemmCall&, Reporting, const Stage<Device>*);
  using Finish = void (*)(Evaluation<Device>&, Operand&, const Term* const (&)[3], Activation);

  using Fuse = FusionChoice (*)(Evaluation<Device>&, const PlainProduct&, int saved_launches);

  /// What depends on the element type T of the operands.
  struct Typed {
    Gemm gemm;
    int operand_size;
    /// They write T, and the type in which T is computed.
    Finish finish;
    Finish finish_unrounded;
    /// Likewise. They are null unless the device fuses products.
    Fuse fuse = nullptr;
    Fuse fuse_unrounded = nullptr;
  };

  /// `shape` is the product's, which lacks the axes `missing` where an operand is a vector, and k what it sums over.
  [[gnu::noinline]] GemmStage(Evaluation<Device>& evaluation, const Typed& typed, Dims shape, unsigned missing, Index k,
                              Activation applied)
      : activation(applied),
        evaluation_(evaluation),
        typed_(typed),
        shape_(full_shape(shape)),
        missing_(missing),
        k_(k) {
    if (missing != 0) insert_axes(shape_, missing, 1);
  }

  Operand a;
  Operand b;
  /// See GemmCall.
  const void* a_cast = nullptr;
  const void* b_cast = nullptr;
  GroupScales a_scales;
  GroupScales b_scales;
  double alpha = 1;
  Term addend;
  Term bias;
  Activation activation;
  bool may_round_operands = false;
  /// Why the stage around the product did not take it in, if it could have.
  const char* refusal = nullptr;

  /// Runs `factor` times the product, with the terms, whose axes are still the expression's as the target's are.
  /// An equal product may have run already, or may want this one's result.
  [[gnu::noinline]] void run_pattern(Operand& target, double factor, Repeated* shared);

  /// Runs it all, as one call where the target and the terms allow.
  [[gnu::noinline]] void run(Operand target);

  /// Runs alpha * a @ b into the map's slot `product`, and then that map: on each tile, where the device can.
  [[gnu::noinline]] void run_then(Stage<Device>& map, Operand& product, bool target_has_product_type, Repeated* shared);

  /// Takes an operand's scale factor into alpha. An extreme one is applied instead: without it the sums could overflow.
  [[gnu::noinline]] void scale(Operand& operand, double factor);

  /// Runs it all in the device's own kernel, if the device chooses that where it saves so many launches.
  [[gnu::noinline]] FusionChoice try_fused(const Operand& target, int saved_launches) {
    const Fuse fuse = is_rounded(target) ? typed_.fuse : typed_.fuse_unrounded;
    if (fuse == nullptr) return {};
    const FusionChoice choice = fuse(evaluation_, {a, b, k_, alpha, target, addend, bias, activation}, saved_launches);
    if (!choice) own_refusal_ = choice.reason;
    return choice;
  }

  // These three are for sizes that are not 0, and an alpha that is usable.

  void make_inputs_usable() {
    make_usable(a, rows(), k_);
    make_usable(b, k_, columns());
  }

  [[gnu::noinline]] bool can_hold_product(const Operand& target) const {
    return target.shape == shape_ && is_gemm_output(target, rows(), columns()) && !overlap(a, target) &&
           !overlap(b, target);
  }
  [[gnu::noinline]] GemmCall plain_call(const Operand& product, double factor) const {
    GemmCall call = lay_out(product, product);
    call.c = {};
    call.alpha = factor;
    call.may_round_operands = may_round_operands;
    return call;
  }
  [[gnu::noinline]] GemmRemainder multiply(const GemmCall& call, Operand& product, const Stage<Device>* epilogue) {
    Operand& added = call.beta != 0 ? addend.operand : a;
    Operand& biases = call.bias != nullptr ? bias.operand : a;
    for (Operand* operand : {&a, &b, &added, &biases}) evaluation_.touch({operand, 1}, Access::read);
    evaluation_.touch({&product, 1}, Access::write);
    if (epilogue != nullptr) {
      evaluation_.touch(epilogue->operands, Access::read);
      evaluation_.touch(epilogue->targets, Access::write);
    }
    std::string note;
    const GemmRemainder left = typed_.gemm(evaluation_.device(), call, evaluation_.reporting(note), epilogue);
    if (evaluation_.is_reporting() && !left.product) {
      Operand read[] = {a, b, added, biases};
      report(call, left, note, {read, 4}, product, epilogue);
    }
    return left;
  }

 private:
  /// The least normal float. A smaller factor may reach BLAS as 0.
  static constexpr double smallest_float = 0x1p-126;

  int sum_size() const { return typed_.operand_size == sizeof(double) ? sizeof(double) : sizeof(float); }
  bool is_rounded(const Operand& target) const { return target.element_size != sum_size(); }

  Index rows() const { return shape_[row_axis]; }
  Index columns() const { return shape_[last_axis]; }

  /// BLAS reads a factor of 0 as "ignore the operand", NaN and all.
  bool is_usable_factor(double factor) const {
    return typed_.operand_size == sizeof(double) ? factor != 0 : !(math::abs(factor) < smallest_float);
  }

  [[gnu::noinline]] bool is_packed_bias(const Term& term) const {
    return term.factor == 1 && term.operand.shape[last_axis] == columns() &&
           distinct_count(term.operand) == columns() && (columns() == 1 || term.operand.strides[last_axis] == 1);
  }

  bool is_usable_addend(const Operand& target) const {
    return is_usable_factor(addend.factor) && is_gemm_output(addend.operand, rows(), columns()) &&
           !overlap_out_of_step(addend.operand, target);
  }

  /// A column-major target takes the transposed product, b.t() @ a.t().
  [[gnu::cold, gnu::noinline]] void transpose(Operand& target) {
    std::swap(a, b);
    std::swap(a_cast, b_cast);
    std::swap(a_scales, b_scales);
    std::swap(shape_[row_axis], shape_[last_axis]);
    for (Operand* operand : {&a, &b, &target}) swap_last_axes(*operand);
    if (addend.present) swap_last_axes(addend.operand);
  }

  int copies_needed() const {
    return (is_gemm_input(a, rows(), k_) ? 0 : 1) + (is_gemm_input(b, k_, columns()) ? 0 : 1);
  }

  [[gnu::noinline]] void make_usable(Operand& x, Index x_rows, Index x_columns) {
    if (is_gemm_input(x, x_rows, x_columns)) return;
    FullShape shape = x.shape;
    shape[row_axis] = x_rows;
    shape[last_axis] = x_columns;
    x = evaluation_.compacted(x, shape, "copy, as a GEMM needs a stride of 1");
  }

  GemmCall lay_out(const Operand& c, const Operand& d) const {
    GemmCall call = lay_out_gemm(a, b, c, d, k_);
    call.a_cast = a_cast;
    call.b_cast = b_cast;
    call.a_scales = a_scales;
    call.b_scales = b_scales;
    call.has_float_result = d.element_size != typed_.operand_size;
    return call;
  }

  GemmCall full_call(const Operand& target) const {
    GemmCall call = addend.present ? lay_out(addend.operand, target) : plain_call(target, alpha);
    call.alpha = alpha;
    call.beta = addend.present ? addend.factor : 0;
    call.bias = bias.present ? bias.operand.address() : nullptr;
    call.activation = activation;
    call.is_all_or_nothing = is_rounded(target);
    call.may_round_operands = may_round_operands;
    return call;
  }

  [[gnu::cold, gnu::noinline]] void finish(Operand& target, bool has_product, double factor, const Operand& product,
                                           bool with_addend, bool with_bias) {
    const Term term{has_product, factor, product};
    (is_rounded(target) ? typed_.finish : typed_.finish_unrounded)(
        evaluation_, target, {&term, with_addend ? &addend : nullptr, with_bias ? &bias : nullptr}, activation);
  }

  /// The bare product, run now unless an equal one has been.
  [[gnu::cold, gnu::noinline]] Operand shared_product(Repeated& shared) {
    if (!shared.is_done) {
      FullShape shape = single_element;
      for (int axis = last_axis, kept = last_axis; axis >= 0; --axis) {
        if ((missing_ >> axis & 1U) == 0) shape[kept--] = shape_[axis];
      }
      Operand product = shared.result = evaluation_.temporary(shape, sum_size());
      GemmStage bare = *this;
      bare.addend.present = bare.bias.present = false;
      bare.activation = Activation::none;
      bare.run_pattern(product, 1, nullptr);
      shared.is_done = true;
    }
    Operand product = shared.result;
    insert_axes(product, missing_);
    return product;
  }

  [[gnu::cold, gnu::noinline]] void report(const GemmCall& call, GemmRemainder left, const std::string& note,
                                           OperandList read, Operand product, const Stage<Device>* epilogue) {
    std::string work = "gemm ";
    if (call.batch_rank > 0) work += text({call.batch_count(), " times "});
    if (call.alpha != 1) work += text({call.alpha, " * "});
    work += text({"[", call.m, ", ", call.k, "] @ [", call.k, ", ", call.n, "]"});
    if (call.beta != 0 && !left.addend)
      work += text({" + ", call.beta, call.c.data == call.d.data ? " * itself" : " * addend"});
    if (call.bias != nullptr && !left.bias) work += " + bias";
    if (call.activation != Activation::none && !left.activation)
      work += call.activation == Activation::relu ? ", relu" : ", gelu_tanh";
    Index bytes = bytes_moved(read) + (count_scales(a, a_scales) + count_scales(b, b_scales)) * sum_size();
    OperandList written{&product, 1};
    if (epilogue != nullptr) {
      work += ", and on each tile " + describe(epilogue->label, epilogue->operands);
      bytes += bytes_moved(epilogue->operands) - bytes_moved(written);
      written = epilogue->targets;
    }
    const char* const reason = refusal != nullptr ? refusal : own_refusal_;
    evaluation_.report(work, reason != nullptr ? text({note, "; ", reason}) : note, bytes, bytes_moved(written));
  }

  Evaluation<Device>& evaluation_;
  const Typed& typed_;
  FullShape shape_;
  unsigned missing_;
  Index k_;
  const char* own_refusal_ = nullptr;
};

template <class Device>
void GemmStage<Device>::run_pattern(Operand& target, double factor, Repeated* shared) {
  insert_axes(target, missing_);
  if (bias.present) insert_axes(bias.operand, missing_);
  if (addend.present) insert_axes(addend.operand, missing_);
  if (shared != nullptr) return finish(target, true, factor, shared_product(*shared), true, true);
  alpha *= factor;
  run(target);
}

template <class Device>
void GemmStage<Device>::run(Operand target) {
  if (target.shape.count() == 0) return;
  if (!bias.present && !is_gemm_output(target, rows(), columns())) transpose(target);
  if (k_ == 0) return finish(target, false, alpha, target, true, true);
  const int copies = Abilities<Device>::fuses_products ? copies_needed() : 0;
  if (Abilities<Device>::fuses_products &&
      try_fused(target, copies + (copies > 0 && !can_hold_product(target) ? 1 : 0)))
    return;
  make_inputs_usable();
  if (addend.present != bias.present && (bias.present ? !is_packed_bias(bias) : is_packed_bias(addend) && rows() > 1))
    std::swap(addend, bias);

  const bool terms_fit = is_usable_factor(alpha) &&
                         (!bias.present || (is_packed_bias(bias) && !overlap(bias.operand, target))) &&
                         (!addend.present || is_usable_addend(target));
  if (terms_fit && can_hold_product(target)) {
    GemmCall call = full_call(target);
    call.yields_unless_one_launch = Abilities<Device>::fuses_products;
    GemmRemainder left = multiply(call, target, nullptr);
    if (left.product && call.yields_unless_one_launch) {
      if (try_fused(target, 1)) return;
      call.yields_unless_one_launch = false;
      left = multiply(call, target, nullptr);
    }
    if (!left.product) {
      if (left.addend || left.bias || left.activation) finish(target, true, 1, target, left.addend, left.bias);
      return;
    }
  } else if (Abilities<Device>::fuses_products && try_fused(target, 1)) {
    return;
  }
  const bool is_read =
      (addend.present && overlap(addend.operand, target)) || (bias.present && overlap(bias.operand, target));
  Operand product =
      !is_read && !is_rounded(target) && can_hold_product(target) ? target : evaluation_.temporary(shape_, sum_size());
  const bool scales = is_usable_factor(alpha);
  multiply(plain_call(product, scales ? alpha : 1), product, nullptr);
  finish(target, true, scales ? 1 : alpha, product, true, true);
}

template <class Device>
void GemmStage<Device>::run_then(Stage<Device>& map, Operand& product, bool target_has_product_type, Repeated* shared) {
  for (Operand& operand : map.operands) insert_axes(operand, missing_);
  for (Operand& written : map.targets) insert_axes(written, missing_);
  map.shape = map.targets[0].shape;
  if (shared != nullptr) {
    product = shared_product(*shared);
    return evaluation_.run(map);
  }
  const Operand& target = map.targets[0];
  if (target.shape.count() == 0) return;
  bool in_place = target_has_product_type && can_hold_product(target);
  bool on_tiles = Abilities<Device>::runs_any_epilogue && target.shape == shape_ && k_ > 0 && is_usable_factor(alpha);
  for (const Operand& operand : map.operands) in_place = in_place && !overlap(operand, target);
  for (const Operand& written : map.targets) {
    on_tiles = on_tiles && !overlap(a, written) && !overlap(b, written);
    for (const Operand& operand : map.operands) on_tiles = on_tiles && !overlap_out_of_step(operand, written);
  }
  product = in_place ? target : evaluation_.temporary(shape_, sum_size());
  if (on_tiles) {
    make_inputs_usable();
    multiply(plain_call(product, alpha), product, &map);
  } else {
    run(product);
    evaluation_.run(map);
  }
}

template <class Device>
void GemmStage<Device>::scale(Operand& operand, double factor) {
  if (!is_extreme_factor(factor)) {
    alpha *= factor;
    return;
  }
  const Term no_product{false, 0, operand};
  const Term term{true, factor, operand};
  Operand scaled = operand = evaluation_.temporary(operand.shape, operand.element_size);
  typed_.finish(evaluation_, scaled, {&no_product, &term, nullptr}, Activation::none);
}

template <class T, bool MayBeGelu, class Device>
constexpr typename GemmStage<Device>::Typed typed_gemm() {
  typename GemmStage<Device>::Typed typed{&Stages<Device>::template gemm<T>, sizeof(T),
                                          &finish_product<T, MayBeGelu, Device>,
                                          &finish_product<Computed<T>, MayBeGelu, Device>};
  if constexpr (Abilities<Device>::fuses_products) {
    typed.fuse = &try_fused_gemm<T, T, Device>;
    typed.fuse_unrounded = &try_fused_gemm<T, Computed<T>, Device>;
  }
  return typed;
}

template <class T, Activation Act = Activation::none, class Device>
GemmStage<Device> gemm_stage(Evaluation<Device>& evaluation, Dims shape, unsigned missing, Index k) {
  static constexpr auto typed = typed_gemm<T, Act == Activation::gelu_tanh, Device>();
  return {evaluation, typed, shape, missing, k, Act};
}

}  // namespace sinter::detail
