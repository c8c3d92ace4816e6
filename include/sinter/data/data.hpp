#pragma once

#include "sinter/data/data_loader.hpp"
#include "sinter/data/tensor_dataset.hpp"
#include "sinter/data/weighted_sampler.hpp"
