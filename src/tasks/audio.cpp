// The log-spectral distance of Gray and Markel (1976): for each frame the root mean square, over
// the frequencies, of the difference in decibels, and then the mean over the frames.

#include <algorithm>
#include <cmath>
#include <complex>
#include <numbers>
#include <unsupported/Eigen/FFT>

#include "tasks/task.h"
#include "tensor/error.h"

namespace layerdiff {
namespace {

constexpr int64_t kFrame = 1024;
constexpr int64_t kHop = kFrame / 4;
constexpr int64_t kBins = kFrame / 2 + 1;
/// How far below the reference's loudest bin the spectra are cut off, as librosa does. Without a
/// floor, the rounding in a silence would decide the score.
constexpr double kRangeDb = 80;

using Spectrogram = std::vector<std::vector<double>>;

/// In decibels, under a periodic Hann window. The sound is followed by silence up to `length`, and
/// on to the end of the last frame.
Spectrogram spectrogram_of(const Tensor& sounds, int64_t index, int64_t count, int64_t length) {
  std::vector<double> sound(sounds.size() / count);
  sounds.read(index * std::ssize(sound), sound);
  sound.resize(length + kFrame);
  Eigen::FFT<double> fourier;
  std::vector<double> frame(kFrame);
  std::vector<std::complex<double>> spectrum;
  Spectrogram frames;
  for (int64_t start = 0; start + kFrame < length + kHop; start += kHop) {
    for (int64_t i = 0; i < kFrame; ++i) {
      const double angle = std::numbers::pi * static_cast<double>(i) / kFrame;
      frame[i] = sound[start + i] * std::pow(std::sin(angle), 2);
    }
    fourier.fwd(spectrum, frame);
    std::vector<double>& levels = frames.emplace_back(kBins);
    for (int64_t bin = 0; bin < kBins; ++bin)
      levels[bin] = 10 * std::log10(std::norm(spectrum[bin]));
  }
  return frames;
}

double floor_of(const Spectrogram& frames) {
  constexpr double kSilenceDb = -100;  // librosa's least power.
  double loudest = kSilenceDb;
  for (const auto& levels : frames) loudest = std::max(loudest, std::ranges::max(levels));
  return std::max(loudest - kRangeDb, kSilenceDb);
}

double distance_of(const Spectrogram& ours, const Spectrogram& theirs, double floor) {
  double sum = 0;
  for (size_t frame = 0; frame < ours.size(); ++frame) {
    double squares = 0;
    for (int64_t bin = 0; bin < kBins; ++bin)
      squares +=
          std::pow(std::max(ours[frame][bin], floor) - std::max(theirs[frame][bin], floor), 2);
    sum += std::sqrt(squares / kBins);
  }
  return std::isnan(sum) ? kInfinity : sum / static_cast<double>(ours.size());
}

View view_of(const Spectrogram& frames, double floor) {
  constexpr int64_t kSide = 512;
  constexpr double kWhite = 255;
  return grid_view("spectrogram", {kSide / 2, kSide, 1}, [&](int64_t y, int64_t x, int64_t) {
    return kWhite * (frames[x * std::ssize(frames) / kSide][kBins - 1 - 2 * y] - floor) / kRangeDb;
  });
}

/// Time is the last axis of more than one value. The others count items or channels.
int64_t length_of(const Tensor& output) {
  return output.rank() == 0 ? 0 : without_trailing_ones(output.shape()).back();
}

bool is_waveform(const std::string& name, const Tensor& output) {
  return is_float(output.type()) && length_of(output) >= kFrame && output.size() > 0 &&
         !mentions(name, "logit") && !mentions(name, "hidden_state") && !mentions(name, "embed");
}

}  // namespace

Reading read_audio(const TaskSample& sample) {
  const Names picked = sample.pick(is_waveform, "wav");
  if (picked.empty()) return {};
  const auto score = [ours = sample.outputs.at(picked[0]),
                      name = picked[0]](const TensorMap& target) {
    const Tensor& theirs = target.at(name);
    const int64_t count = ours.size() / length_of(ours);
    const int64_t length = std::max(ours.size(), theirs.size()) / count;
    Scored scored;
    for (int64_t index = 0; index < count; ++index) {
      const Spectrogram a = spectrogram_of(ours, index, count, length);
      const Spectrogram b = spectrogram_of(theirs, index, count, length);
      const double floor = floor_of(a);
      const double distance = distance_of(a, b, floor);
      if (distance > scored.tally.highest) {
        scored.reference = view_of(a, floor);
        scored.target = view_of(b, floor);
      }
      scored.tally.add(distance);
    }
    return scored;
  };
  return {picked, text("a waveform, in frames of ", kFrame), score};
}

}  // namespace layerdiff
