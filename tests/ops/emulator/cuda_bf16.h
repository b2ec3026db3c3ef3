#pragma once

#include <cstdint>
#include <cstring>

struct __nv_bfloat16 {
  uint16_t bits;

  __nv_bfloat16() = default;
  __nv_bfloat16(float value) {
    uint32_t float_bits;
    std::memcpy(&float_bits, &value, 4);
    bits = (float_bits + 0x7fff + (float_bits >> 16 & 1)) >> 16;
  }
  operator float() const {
    const uint32_t float_bits = uint32_t{bits} << 16;
    float value;
    std::memcpy(&value, &float_bits, 4);
    return value;
  }
};
