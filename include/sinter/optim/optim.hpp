#pragma once

#include "sinter/optim/adam.hpp"
#include "sinter/optim/grad_scaler.hpp"
#include "sinter/optim/schedules.hpp"
#include "sinter/optim/sgd.hpp"
