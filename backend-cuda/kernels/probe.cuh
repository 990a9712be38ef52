// Follows a user's source, and writes what its kernel takes where the PTX shows it.
//
// `heapwise_probe` gets a byte for each parameter: 1 for a value, or else 2 * kind + is_const for a
// pointer, with the kinds of `custom/interface.rs`.
//
// Macros: HEAPWISE_ENTRY.

namespace heapwise_probing {

template <class T> constexpr unsigned char kind = 1;
template <> constexpr unsigned char kind<float> = 2;
template <> constexpr unsigned char kind<int> = 3;
template <> constexpr unsigned char kind<unsigned> = 4;
template <> constexpr unsigned char kind<long long> = 5;
template <> constexpr unsigned char kind<signed char> = 6;
template <> constexpr unsigned char kind<unsigned char> = 7;
template <> constexpr unsigned char kind<unsigned short> = 8;
template <> constexpr unsigned char kind<double> = 9;
template <> constexpr unsigned char kind<short> = 10;

template <class T> constexpr unsigned char code = 1;
template <class T> constexpr unsigned char code<T*> = 2 * kind<T>;
template <class T> constexpr unsigned char code<const T*> = 2 * kind<T> + 1;

template <class Function> struct Codes;
template <class... T> struct Codes<void (*)(T...)> {
    unsigned char of_parameter[sizeof...(T) + 1] = {code<T>..., 1};
};

}

extern "C" {
__device__ heapwise_probing::Codes<decltype(&HEAPWISE_ENTRY)> heapwise_probe = {};
}
