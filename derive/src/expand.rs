//! Writes the implementation of `Args`, and the struct of slices.

use proc_macro2::TokenStream;
use quote::{format_ident, quote};
use syn::{DeriveInput, Field, GenericParam};

use crate::parse::{Arguments, Role};

/// What each field adds to the parts of the output.
#[derive(Default)]
struct Parts {
    parameters: Vec<TokenStream>,
    constants: Vec<TokenStream>,
    rows: Option<usize>,
    lends: Vec<TokenStream>,
    slice_fields: Vec<TokenStream>,
    slice_values: Vec<TokenStream>,
}

impl Parts {
    fn add(&mut self, arguments: &Arguments<'_>, field: &Field, role: &Role<'_>) {
        let (Field { vis, ident, ty, .. }, Arguments { engine, lifetime, .. }) = (field, arguments);
        let index = self.constants.len();
        let (slice_type, value) = match role {
            Role::Tensor { element, writes, whole, words } => {
                let name = quote!(#ident).to_string();
                self.parameters.push(quote!(#engine::kernel::Parameter {
                    name: #name,
                    dtype: <#element as #engine::Element>::DTYPE,
                    writes: #writes,
                    whole: #whole,
                    words: #words,
                }));
                let (method, mutable) = match writes {
                    true => (quote!(write), quote!(mut)),
                    false => (quote!(read), quote!()),
                };
                self.lends.push(quote!(operands.#method::<#element>(args.#ident);));
                (quote!(&#lifetime #mutable [#element]), quote!(frame.#method()))
            }
            Role::Rows => {
                self.rows = Some(index);
                self.lends.push(quote!(let _ = args.#ident;));
                (quote!(#ty), quote!(frame.rows(#index)))
            }
            Role::Constant => {
                self.lends.push(quote!(operands.constant::<#ty>(#index, args.#ident);));
                (quote!(#ty), quote!(frame.constant::<#ty>(#index)))
            }
        };
        if !matches!(role, Role::Tensor { .. }) {
            self.constants.push(quote!(::core::alloc::Layout::new::<#ty>()));
        }
        self.slice_fields.push(quote!(#vis #ident: #slice_type));
        self.slice_values.push(quote!(#ident: #value));
    }
}

pub fn expand(input: &DeriveInput, arguments: &Arguments<'_>) -> TokenStream {
    let mut parts = Parts::default();
    arguments.fields.iter().for_each(|(field, role)| parts.add(arguments, field, role));
    let Parts { parameters, constants, rows, lends, slice_fields, slice_values } = parts;
    let rows = rows.map_or(quote!(None), |index| quote!(Some(#index)));

    let (DeriveInput { vis, ident, generics, .. }, Arguments { engine, workgroup, .. }) =
        (input, arguments);
    let (name, slices, bounds) =
        (ident.to_string(), format_ident!("{ident}Slices"), &generics.where_clause);
    let doc = format!("[`{ident}`] as a closure gets it, with a slice for each tensor.");
    let others = generics.params.iter().filter_map(|parameter| match parameter {
        GenericParam::Lifetime(_) => None,
        GenericParam::Type(own) => Some((parameter, &own.ident)),
        GenericParam::Const(own) => Some((parameter, &own.ident)),
    });
    let (declared, named): (Vec<_>, Vec<_>) = others.unzip();
    quote! {
        #[doc = #doc]
        #[allow(dead_code, missing_docs)]
        #vis struct #slices #generics #bounds { #(#slice_fields),* }

        // SAFETY: every part is made from the same list of fields, in order.
        #[automatically_derived]
        unsafe impl<#(#declared),*> #engine::kernel::Args for #ident<'static, #(#named),*> #bounds {
            type Call<'call> = #ident<'call, #(#named),*>;
            type Slices<'call> = #slices<'call, #(#named),*>;

            const SIGNATURE: &'static #engine::kernel::Signature = &#engine::kernel::Signature {
                name: #name,
                workgroup: match #workgroup {
                    [0, _, _] | [_, 0, _] | [_, _, 0] => panic!("a workgroup needs a thread"),
                    sides => sides,
                },
                tensors: &[#(#parameters),*],
                constants: &[#(#constants),*],
                rows: ::core::option::Option::#rows,
            };

            fn lend<'call>(args: Self::Call<'call>, operands: &mut #engine::kernel::Operands<'call>) {
                #(#lends)*
            }

            fn slices(mut frame: #engine::kernel::Frame<'_>) -> Self::Slices<'_> {
                #slices { #(#slice_values),* }
            }
        }
    }
}
