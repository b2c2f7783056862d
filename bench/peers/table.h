// Figures on standard output, a row at a time, and how they stand against a target.
#ifndef BFC_BENCH_PEERS_TABLE_H_
#define BFC_BENCH_PEERS_TABLE_H_

#include <cmath>
#include <cstdio>
#include <string>
#include <utility>
#include <vector>

namespace peers {

// NaN stands for a figure that could not be had.
using Row = std::vector<double>;

class Table {
 public:
  Table(const std::string& title, std::vector<std::string> columns, int decimals)
      : columns_(std::move(columns)), decimals_(decimals) {
    std::printf("\n%s\n%-*s", title.c_str(), kNameWidth, "");
    for (const std::string& column : columns_) std::printf(" %*s", Width(column), column.c_str());
    std::printf("\n");
  }

  // Counts towards the means. An empty row is a note alone.
  void Add(const std::string& name, const Row& row, const std::string& note = "") {
    Print(name, row, note);
    if (!row.empty()) rows_.push_back(row);
  }

  // Prints each column's geometric mean over the rows so far, and returns them.
  Row PrintMeans() const {
    Row means(columns_.size(), rows_.empty() ? NAN : 1);
    for (const Row& row : rows_) {
      for (size_t i = 0; i < row.size(); ++i) means[i] *= std::pow(row[i], 1.0 / rows_.size());
    }
    Print("geometric mean", means, "");
    return means;
  }

 private:
  static constexpr int kNameWidth = 22;

  static int Width(const std::string& column) { return column.size() < 9 ? 10 : static_cast<int>(column.size()) + 1; }

  void Print(const std::string& name, const Row& row, const std::string& note) const {
    std::printf("%-*s", kNameWidth, name.c_str());
    for (size_t i = 0; i < row.size(); ++i) {
      const int width = Width(columns_[i]);
      std::isnan(row[i]) ? std::printf(" %*s", width, "-") : std::printf(" %*.*f", width, decimals_, row[i]);
    }
    std::printf("%s%s\n", note.empty() ? "" : "   ", note.c_str());
    std::fflush(stdout);
  }

  const std::vector<std::string> columns_;
  const int decimals_;
  std::vector<Row> rows_;
};

// A missed target is reported and is not an error, so these only return text. They show more digits than a
// table does, since rounding can hide a near miss.
inline std::string Verdict(double figure, bool met, const char* relation, double target) {
  if (std::isnan(figure)) return "no figure";
  char text[80];
  std::snprintf(text, sizeof(text), "%s (%.4f, %s %.5g)", met ? "met" : "missed", figure, relation, target);
  return text;
}
inline std::string AtLeast(double figure, double target) {
  return Verdict(figure, figure >= target, "at least", target);
}
inline std::string AtMost(double figure, double target) { return Verdict(figure, figure <= target, "at most", target); }

}  // namespace peers

#endif  // BFC_BENCH_PEERS_TABLE_H_
