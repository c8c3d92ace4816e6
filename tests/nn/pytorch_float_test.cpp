// Training in float against PyTorch. The checkpoints of earlier releases are tested in this program too, because it
// compiles the same modules and optimizers.

#include "compatibility/checkpoint_cases.hpp"
#include "nn/pytorch.hpp"

namespace sinter::test {
namespace {

TEST_CASE("the autoencoder has PyTorch's losses in float") { check_training<EncoderCase<float>>({"encoder."}); }

TEST_CASE("the transformer has PyTorch's losses in float") { check_training<TransformerCase<float>>({"transformer."}); }

TEST_CASE("the graph network has PyTorch's losses in float") { check_training<MoleculesCase<float>>({"molecules."}); }

}  // namespace
}  // namespace sinter::test
