// Gives the fits the planner's own estimates and features of measured plans, under any figures.
#include <cmath>
#include <cstring>
#include <deque>
#include <fstream>
#include <map>
#include <optional>
#include <vector>

#include "matmul/cuda/costs/costs.hpp"
#include "matmul/cuda/costs/features.hpp"
#include "matmul/cuda/costs/figures.hpp"
#include "matmul/cuda/plan.hpp"
#include "problem.hpp"

namespace warpfuse::matmul_family {
namespace {

CostFigures trial;

/// What the plans of a problem that pack and face alike share.
struct Setting {
  Setting(const Product& original, const Plan& plan)
      : original(original),
        packed(original, plan.packs),
        product(facing(packed.product, plan.route)) {}

  Product original;
  Packed packed;
  Product product;
  Survey survey{product};
};

struct Row {
  const Setting* setting;
  Plan plan;
  std::optional<LibraryShape> library;

  [[nodiscard]] double kernel_estimate() const {
    const auto of_kernel = [&]<class Kernel>(const Kernel& kernel) {
      if constexpr (std::is_same_v<Kernel, Library>) {
        return microseconds(setting->survey, library.value(), plan.route.splits);
      } else if constexpr (std::is_same_v<Kernel, Shallow>) {
        return microseconds(setting->survey, kernel);
      } else {
        return microseconds(setting->survey, kernel, plan.route.splits);
      }
    };
    return std::visit(of_kernel, plan.route.kernel);
  }

  [[nodiscard]] double estimate() const {
    return kernel_estimate() + microseconds(setting->packed);
  }

  [[nodiscard]] std::array<PlanPart, 2> parts() const {
    return {kernel_part(setting->survey, plan.route, kernel_estimate()),
            copies_part(Survey(setting->original), setting->packed, microseconds(setting->packed))};
  }

  [[nodiscard]] bool is_rivalled() const {
    if (!library || library->matrices > 1) return false;
    const Survey& survey = setting->survey;
    const Product& product = survey.product;
    const bool unaligned = !survey.a.aligned() || !survey.b.aligned() || !survey.out.aligned();
    return std::min({product.rows.size, product.columns.size, product.depth.size}) == 1 ||
           (itemsize(product.dtype()) == 2 && unaligned);
  }
};

std::deque<Setting> settings;
/// One for each R line. It is empty if the planner no longer weighs that plan.
std::vector<std::optional<Row>> rows;

class Reader {
 public:
  explicit Reader(const std::string& problem) : product_(Problem(problem).in(nowhere())) {
    for_each_plan(product_, true, [&](const Plan& plan) { plans_.emplace(name_of(plan), plan); });
  }

  std::optional<Row> row_named(const std::string& name) {
    if (!plans_.contains(name)) return {};
    const Plan& plan = plans_[name];
    const Setting*& setting = known_[{plan.packs, plan.route.transposes}];
    if (setting == nullptr) setting = &settings.emplace_back(product_, plan);
    if (!std::holds_alternative<Library>(plan.route.kernel)) return Row{setting, plan, {}};
    return Row{setting, plan, LibraryCall(setting->product, plan.route.splits).shape};
  }

 private:
  static std::array<char*, 3> nowhere() {
    alignas(256) static char start[1];
    return {start, start, start};
  }

  Product product_;
  std::map<std::string, Plan> plans_;
  std::map<std::pair<Packs, bool>, const Setting*> known_;
};

}  // namespace

/// Takes the place of the library's.
const CostFigures& cost_figures() { return trial; }

#pragma GCC visibility push(default)
extern "C" {

int figure_count() { return sizeof(CostFigures) / sizeof(double); }
int feature_count() { return kFeatureCount; }

void read_times(const char* path) {
  std::ifstream file(path);
  std::optional<Reader> reader;
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with("P ")) reader.emplace(line.substr(2));
    if (line.starts_with("R ") && reader) {
      rows.push_back(reader->row_named(line.substr(line.find(' ', 2) + 1)));
    }
  }
}

/// The frameworks' calls of cuBLAS are a little quicker on some lone products: they have other
/// kernels for vectors, and join the split sums of unaligned 16-bit ones in 16 bits.
void mark_rivalled(const std::int64_t* wanted, std::int64_t count, bool* results) {
  for (std::int64_t i = 0; i < count; ++i) {
    const std::optional<Row>& row = rows[wanted[i]];
    results[i] = row && row->is_rivalled();
  }
}

void estimate(const CostFigures* figures, const std::int64_t* wanted, std::int64_t count,
              double* results) {
  trial = *figures;
#pragma omp parallel for
  for (std::int64_t i = 0; i < count; ++i) {
    const std::optional<Row>& row = rows[wanted[i]];
    results[i] = row ? row->estimate() : std::nan("");
  }
}

void describe(const CostFigures* figures, const std::int64_t* wanted, std::int64_t count,
              std::array<PlanPart, 2>* parts) {
  trial = *figures;
  for (std::int64_t i = 0; i < count; ++i) {
    if (const std::optional<Row>& row = rows[wanted[i]]) parts[i] = row->parts();
  }
}
}
#pragma GCC visibility pop

}  // namespace warpfuse::matmul_family
