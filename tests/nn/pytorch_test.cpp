#include "nn/pytorch.hpp"

namespace sinter::test {
namespace {

template <class Case>
void compare_gradients(const Reference& reference) {
  Case subject;
  load_start(reference, subject.model);
  Variable(subject.loss(reference, 0)).backward();
  Index checked = 0;
  detail::visit_state(subject.model, [&]<class Entry>(const std::string& name, const Entry& entry) {
    if constexpr (detail::is_parameter<Entry>) {
      reference.check("gradient." + name, entry.grad());
      ++checked;
    }
  });
  CHECK_EQ(checked, reference.count("gradient."));
}

TEST_CASE("the autoencoder has PyTorch's gradients, losses and trained weights") {
  const Reference reference{"encoder."};
  compare_gradients<EncoderCase<double>>(reference);
  check_training<EncoderCase<double>>(reference);
}

TEST_CASE("the transformer has PyTorch's gradients, losses and trained weights") {
  const Reference reference{"transformer."};
  compare_gradients<TransformerCase<double>>(reference);
  check_training<TransformerCase<double>>(reference);
}

TEST_CASE("the graph network has PyTorch's gradients, losses and trained weights") {
  const Reference reference{"molecules."};
  compare_gradients<MoleculesCase<double>>(reference);
  check_training<MoleculesCase<double>>(reference);
}

}  // namespace
}  // namespace sinter::test
