/// The passes over one row of logits from which a sampler is made.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace rushlight::python {

/// Keeps the largest logit of each block of tokens. A pass looks only at the logits from some
/// `floor` up, so it skips most blocks, and none sorts the row.
class Logits {
public:
  /// Fails if a logit is NaN or infinitely large, or if all are minus infinity.
  explicit Logits(std::span<const float> values);

  float getLargest() const { return largest; }
  int32_t findFirstLargest() const;

  /// The logit of the `rank`th likeliest token, from 1, or `floor` if that is larger.
  float findRanked(int64_t rank, float floor) const;

  /// Up to `count` tokens that are possible, the likeliest first.
  std::vector<int32_t> listLikeliest(int64_t count) const;

  /// Gives each token from `floor` up the weight exp((logit - largest) / temperature), and all
  /// others none. Returns their sum.
  double weigh(float floor, double temperature);

  /// The token at this fraction, from 0 up to 1, of the weights. Their sum must not be 0.
  int32_t draw(double fraction) const;

private:
  std::span<const float> getBlock(size_t block) const;
  int64_t countFrom(float floor) const;
  /// The tokens whose logits are at least `floor` and below `ceiling`.
  std::vector<int32_t> listBetween(float floor, float ceiling) const;

  std::span<const float> values;
  std::vector<float> blockMaxima;
  float largest;

  // What `weigh` leaves for `draw`.
  std::vector<double> runningWeights;
  float weighedFloor = 0, exponentScale = 0;
};

/// Sets to minus infinity each logit whose bit in `allowed` is clear.
void applyMask(std::span<float> logits, std::span<const int32_t> allowed);

} // namespace rushlight::python
