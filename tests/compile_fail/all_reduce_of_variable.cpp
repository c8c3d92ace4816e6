// expect: sinter: no gradient flows between ranks
#include "sinter/distributed.hpp"

void f(sinter::distributed::Group<sinter::Host> group, sinter::Variable<float, 0> loss) { group.all_reduce(loss); }
