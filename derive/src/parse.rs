//! Reads a struct of arguments.

use syn::{
    Data, DeriveInput, Error, Expr, Field, Fields, GenericArgument, Lifetime, Path, PathArguments,
    PathSegment, Result, Type, parse_quote,
};

pub struct Arguments<'a> {
    pub engine: Path,
    /// An expression of type `[u32; 3]`.
    pub workgroup: Expr,
    pub lifetime: &'a Lifetime,
    pub fields: Vec<(&'a Field, Role<'a>)>,
}

pub enum Role<'a> {
    Tensor { element: &'a Type, writes: bool, whole: bool, words: bool },
    Rows,
    Constant,
}

pub fn arguments(input: &DeriveInput) -> Result<Arguments<'_>> {
    let refuse = |problem| Error::new_spanned(&input.ident, problem);
    let (mut engine, mut workgroup) = (parse_quote!(::heapwise), None);
    for attribute in input.attrs.iter().filter(|attribute| attribute.path().is_ident("kernel")) {
        attribute.parse_nested_meta(|setting| {
            if setting.path.is_ident("crate") {
                engine = setting.value()?.parse()?;
            } else if setting.path.is_ident("workgroup") {
                workgroup = Some(match setting.value()?.parse()? {
                    sides @ Expr::Array(_) => sides,
                    threads => parse_quote!([#threads, 1, 1]),
                });
            } else {
                return Err(setting.error("expected `workgroup` or `crate`"));
            }
            Ok(())
        })?;
    }
    let workgroup =
        workgroup.ok_or_else(|| refuse("add `#[kernel(workgroup = 64)]`, or another size"))?;
    let Data::Struct(syn::DataStruct { fields: Fields::Named(fields), .. }) = &input.data else {
        return Err(refuse("the arguments of a kernel are a struct with named fields"));
    };
    let fields = fields.named.iter().map(|field| Ok((field, role(field)?)));
    let fields = fields.collect::<Result<Vec<_>>>()?;
    if !fields.iter().any(|(_, role)| matches!(role, Role::Tensor { writes: true, .. })) {
        return Err(refuse("a kernel needs a tensor to write: a field of type `&'a mut Typed<T>`"));
    }
    if fields.iter().filter(|(_, role)| matches!(role, Role::Rows)).count() > 1 {
        return Err(refuse("a kernel has at most one field of type `Rows`"));
    }
    let [lifetime] = input.generics.lifetimes().collect::<Vec<_>>()[..] else {
        return Err(refuse("the arguments of a kernel have exactly one lifetime"));
    };
    Ok(Arguments { engine, workgroup, lifetime: &lifetime.lifetime, fields })
}

fn role(field: &Field) -> Result<Role<'_>> {
    let marked = |name| field.attrs.iter().any(|attribute| attribute.path().is_ident(name));
    let (whole, words) = (marked("whole"), marked("words"));
    let refuse = |problem| Err(Error::new_spanned(&field.ty, problem));
    let Type::Reference(reference) = &field.ty else {
        return match last_segment(&field.ty) {
            _ if whole || words => refuse("only a tensor is `#[whole]` or `#[words]`"),
            Some(segment) if segment.ident == "Rows" => Ok(Role::Rows),
            _ => Ok(Role::Constant),
        };
    };
    let writes = reference.mutability.is_some();
    match element(&reference.elem) {
        None => refuse("a tensor is a `&'a Typed<T>` or a `&'a mut Typed<T>`"),
        Some(_) if writes && whole => refuse("a tensor that is written cannot be `#[whole]`"),
        Some(element) => Ok(Role::Tensor { element, writes, whole, words }),
    }
}

/// The `T` of `Typed<T>`.
fn element(typed: &Type) -> Option<&Type> {
    let PathArguments::AngleBracketed(list) = &last_segment(typed)?.arguments else { return None };
    if let GenericArgument::Type(element) = list.args.first()? { Some(element) } else { None }
}

fn last_segment(of: &Type) -> Option<&PathSegment> {
    match of {
        Type::Path(path) => path.path.segments.last(),
        // A type that came through a `macro_rules!`.
        Type::Group(group) => last_segment(&group.elem),
        _ => None,
    }
}
