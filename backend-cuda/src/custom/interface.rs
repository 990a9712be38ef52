//! Reads what a kernel takes from its PTX.

use std::alloc::Layout;

use heapwise_backend::{Declared, Interface, Signature};

/// The element types that `kernels/probe.cuh` tells apart, from its kind 2 on.
const KINDS: [&str; 9] = ["f32", "i32", "u32", "i64", "i8", "u8", "u16", "f64", "i16"];

/// An entry point of a module.
#[derive(Debug, PartialEq)]
pub struct Entry {
    pub parameters: Vec<Layout>,
    /// The only shape of block that it may be launched with, if it has one.
    pub required_block: Option<[u32; 3]>,
}

/// The words and the punctuation of PTX, without its comments.
fn tokens(ptx: &str) -> Vec<&str> {
    let is_word = |c: char| c.is_ascii_alphanumeric() || "_$%.".contains(c);
    let (mut tokens, mut rest) = (Vec::new(), ptx.trim_start());
    while let Some(first) = rest.chars().next() {
        let after = |end: &str| rest[2..].find(end).map_or(rest.len(), |at| 2 + at + end.len());
        let (length, counts) = match first {
            _ if rest.starts_with("//") => (after("\n"), false),
            _ if rest.starts_with("/*") => (after("*/"), false),
            _ if is_word(first) => (rest.find(|c| !is_word(c)).unwrap_or(rest.len()), true),
            _ => (first.len_utf8(), true),
        };
        tokens.extend(counts.then_some(&rest[..length]));
        rest = rest[length..].trim_start();
    }
    tokens
}

/// The numbers, with commas between them, that some tokens start with.
fn numbers<'a>(tokens: &'a [&str]) -> impl Iterator<Item = u32> + 'a {
    tokens.iter().filter(|&&token| token != ",").map_while(|token| token.parse().ok())
}

fn following<'a, 'b>(tokens: &'a [&'b str], word: &str) -> Option<&'a [&'b str]> {
    tokens.iter().position(|&token| token == word).map(|at| &tokens[at + 1..])
}

/// The entry point of this name, or else the names of those that there are.
pub fn entry(ptx: &str, name: &str) -> Result<Entry, String> {
    let tokens = tokens(ptx);
    let entries =
        || tokens.split(|&token| token == ".entry").skip(1).filter_map(<[_]>::split_first);
    let Some((_, rest)) = entries().find(|(own, _)| **own == name) else {
        let names: Vec<_> = entries().map(|(own, _)| own).collect();
        return Err(format!("there is no such entry point; the code has {names:?}"));
    };
    let head = rest.split(|&token| token == "{").next().unwrap_or_default();
    let parameters = head.split(|&token| token == ".param").skip(1).map(parameter);
    let required_block = following(head, ".reqntid").map(|sides| {
        let mut sides = numbers(sides);
        [(); 3].map(|()| sides.next().unwrap_or(1))
    });
    let parameters = parameters.collect::<Option<_>>().ok_or("a parameter has no known size")?;
    Ok(Entry { parameters, required_block })
}

/// Reads such as `.u64 .ptr .align 4 x` and `.align 8 .b8 values[24]`.
fn parameter(tokens: &[&str]) -> Option<Layout> {
    let bits = |token: &&str| token.strip_prefix('.')?.get(1..)?.split('.').next()?.parse().ok();
    let typed = tokens.iter().position(|token| bits(token).is_some())?;
    let size: usize = bits(&tokens[typed]).map(|bits: usize| bits / 8)?;
    let number = |tokens, word| following(tokens, word).and_then(|rest| numbers(rest).next());
    // An alignment after the type is that of what a pointer points to.
    let alignment = number(&tokens[..typed], ".align").map_or(size, |bytes| bytes as usize);
    Layout::from_size_align(size * number(tokens, "[").unwrap_or(1) as usize, alignment).ok()
}

/// What `kernels/probe.cuh` wrote of each parameter, if it was compiled in.
pub fn probed(ptx: &str) -> Option<Vec<u32>> {
    let tokens = tokens(ptx);
    Some(numbers(following(following(&tokens, "heapwise_probe")?, "{")?).collect())
}

impl Entry {
    /// The interface, and where each parameter after the tensors starts in the push constants.
    pub fn interface(
        &self,
        signature: &Signature,
        probe: Option<&[u32]>,
    ) -> (Interface, Vec<usize>) {
        // PTX alone does not tell a pointer from a 64-bit number.
        let is_pointer = |&(at, parameter): &(usize, &Layout)| match probe {
            Some(codes) => codes.get(at).is_some_and(|&code| code > 1),
            None => at < signature.tensors.len() && parameter.size() == 8,
        };
        let pointers = self.parameters.iter().enumerate().filter(is_pointer);
        let bindings = pointers.map(|(binding, _)| {
            let code = probe.map(|codes| codes[binding] as usize);
            let scalar = code.and_then(|code| KINDS.get((code / 2).checked_sub(2)?));
            let scalars = Vec::from_iter(scalar.map(ToString::to_string));
            Declared { binding, writes: code.map(|code| code % 2 == 0), scalars }
        });
        let bindings: Vec<_> = bindings.collect();
        let (mut offsets, mut end, mut alignment) = (Vec::new(), 0usize, 4);
        let constants = self.parameters.iter().enumerate().filter(|own| !is_pointer(own));
        for (_, constant) in constants {
            offsets.push(end.next_multiple_of(constant.align()));
            end = end.next_multiple_of(constant.align()).saturating_add(constant.size());
            alignment = alignment.max(constant.align());
        }
        // The size of a C struct counts the padding at its end, which the arguments need not have.
        let padding = if offsets.len() == 1 { alignment - 4 } else { 0 };
        let least = end.next_multiple_of(4).saturating_sub(padding);
        let constant_bytes = least..=end.next_multiple_of(alignment);
        (Interface { workgroup: self.required_block, bindings, constant_bytes }, offsets)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parameters_are_read_past_comments_and_pointer_attributes() {
        let ptx = "// .entry commented(.param .u32 a)
            .visible .entry first() { ret; } /* .entry hidden */
            .visible .entry second(.param .u64 .ptr.global .align 4 x, .param .align 8 .b8 p[24],
                .param .f32 scale) .reqntid 8, 4 { .param .u64 local; }";
        let layout = |size, alignment| Layout::from_size_align(size, alignment).unwrap();
        let parameters = vec![layout(8, 8), layout(24, 8), layout(4, 4)];
        assert_eq!(entry(ptx, "second"), Ok(Entry { parameters, required_block: Some([8, 4, 1]) }));
        assert!(entry(ptx, "hidden").unwrap_err().ends_with(r#"["first", "second"]"#));
    }
}
