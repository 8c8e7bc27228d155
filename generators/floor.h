// Averages m of the gradient and v of its square obey v >= k * m * m, which bounds a step of m over
// the root of v. At 4 bits a few unlucky roundings can take v far under that, as when gradients
// pause. So a stage that reads both first raises v to a floor, which exact moments stay above.
#pragma once

#include "generators/rule.h"

namespace optim::gen {

// For a rule whose maths shows two such moments, and that has a scalar to spare. This adds it.
std::optional<Floor> find_floor(Rule& rule);

}  // namespace optim::gen
