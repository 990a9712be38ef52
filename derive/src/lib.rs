//! The derive for the arguments of a custom kernel. Use it as `heapwise::kernel::Args`.

mod expand;
mod parse;

use proc_macro::TokenStream;

/// Describes a kernel by a struct of its arguments, which has one lifetime.
///
/// | A field of type | Is |
/// |---|---|
/// | `&'a Typed<T>` | the next binding, read-only |
/// | `&'a mut Typed<T>` | the next binding, read and written |
/// | `Rows` | the next two push constants, and makes the kernel row-wise |
/// | any `bytemuck::Pod` | the next push constant |
///
/// | Attribute | On | Means |
/// |---|---|---|
/// | `#[kernel(workgroup = 64)]`, or `[8, 8, 1]` | the struct | the threads of a workgroup |
/// | `#[kernel(crate = path)]` | the struct | where `heapwise` is, if not under that name |
/// | `#[whole]` | a tensor that is read | a row-wise launch does not cut it |
/// | `#[words]` | a tensor | the code may declare it as `u32`, as for atomics on floats |
///
/// It also defines what a closure gets: the struct's name with `Slices` added.
#[proc_macro_derive(Args, attributes(kernel, whole, words))]
pub fn derive_args(input: TokenStream) -> TokenStream {
    let input = syn::parse_macro_input!(input);
    let expanded = parse::arguments(&input).map(|arguments| expand::expand(&input, &arguments));
    expanded.unwrap_or_else(syn::Error::into_compile_error).into()
}
