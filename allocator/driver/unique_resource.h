#pragma once

#include <utility>

namespace snugfit::driver {

// Owns one driver resource. `Destroy` returns false on failure, so that the call can be retried.
template <typename Value, bool (*Destroy)(Value) noexcept>
class UniqueResource {
 public:
  UniqueResource() = default;
  explicit UniqueResource(Value value) : value_(value), is_open_(true) {}
  UniqueResource(UniqueResource&& other) noexcept
      : value_(other.value_), is_open_(std::exchange(other.is_open_, false)) {}
  UniqueResource& operator=(UniqueResource&& other) noexcept {
    discard();
    value_ = other.value_;
    is_open_ = std::exchange(other.is_open_, false);
    return *this;
  }
  ~UniqueResource() { discard(); }

  // Remains valid after a move or after the resource is destroyed.
  const Value& get() const { return value_; }
  bool is_open() const { return is_open_; }
  // Drops ownership without calling `Destroy`, for a resource that no longer exists.
  void abandon() { is_open_ = false; }
  bool close() noexcept {
    if (is_open_) is_open_ = !Destroy(value_);
    return !is_open_;
  }

 private:
  // Retries once, because a leaked mapping makes its addresses permanently unusable. A second
  // failure means that the context is lost, and the resource with it.
  void discard() noexcept {
    if (!close()) close();
  }

  Value value_{};
  bool is_open_ = false;
};

}  // namespace snugfit::driver
