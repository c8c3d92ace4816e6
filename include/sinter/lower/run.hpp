#pragma once

// The stages that lower/ has. Their templates only bind; all planning is in code that is compiled once.

#include "sinter/lower/fused_stage.hpp"
#include "sinter/lower/map_stage.hpp"
#include "sinter/lower/product_stage.hpp"
#include "sinter/lower/reduce_stage.hpp"
#include "sinter/lower/row_stage.hpp"
#include "sinter/lower/view_stage.hpp"
