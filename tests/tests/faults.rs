//! The suite fails a backend that is wrong, in each of the ways that it claims to catch.

use std::sync::Arc;

use half::{bf16, f16};
use heapwise_backend::{
    Angles, Backend, BackendResult, BinaryOp, Buffer, Constant, Download, Executable, Map, Mask,
    Node, Op, Plan, Recording, Reduce, ReduceOp, Region, Rope, Scalar, Step, UnaryOp, View,
};
use heapwise_conformance::{Selection, run};
use heapwise_core::DeviceInfo;

#[derive(Clone, Copy)]
enum Fault {
    /// Changes each step before it is prepared.
    Step(fn(&mut Step)),
    /// Changes each plan before it is prepared.
    Plan(fn(&mut Plan)),
    /// Gives a step a copy of one input, with each 32-bit word changed.
    Input(fn(&Step) -> Option<&View>, fn(u32) -> u32),
}

/// The CPU backend, with a fault.
struct Faulty(Arc<dyn Backend>, Fault);

impl Backend for Faulty {
    fn describe(&self) -> &DeviceInfo {
        self.0.describe()
    }

    fn supports(&self, kernel: &Step) -> bool {
        // Faults are planted in the reductions of a softmax, which its own kernel would hide.
        !matches!(kernel, Step::Normalize(_)) && self.0.supports(kernel)
    }

    fn allocate(&self, bytes: u64) -> BackendResult<Buffer> {
        self.0.allocate(bytes)
    }

    fn allocate_host(&self, bytes: u64) -> BackendResult<Buffer> {
        self.0.allocate_host(bytes)
    }

    fn write(&self, buffer: &Buffer, offset: u64, bytes: &[u8]) -> BackendResult<()> {
        self.0.write(buffer, offset, bytes)
    }

    fn download(&self, capacity: u64) -> BackendResult<Box<dyn Download>> {
        self.0.download(capacity)
    }

    fn prepare(&self, plan: &Plan) -> BackendResult<Box<dyn Executable>> {
        match self.1 {
            Fault::Step(change) => {
                let mut plan = plan.clone();
                plan.steps.iter_mut().for_each(change);
                self.0.prepare(&plan)
            }
            Fault::Plan(change) => {
                let mut plan = plan.clone();
                change(&mut plan);
                self.0.prepare(&plan)
            }
            Fault::Input(choose, change) => Ok(Box::new(Misreading {
                backend: self.0.clone(),
                executable: self.0.prepare(plan)?,
                slots: plan.steps.iter().filter_map(choose).map(|view| view.slot).collect(),
                change,
            })),
        }
    }

    fn wait(&self) -> BackendResult<()> {
        self.0.wait()
    }

    fn trim(&self) -> BackendResult<()> {
        self.0.trim()
    }
}

struct Misreading {
    backend: Arc<dyn Backend>,
    executable: Box<dyn Executable>,
    slots: Vec<usize>,
    change: fn(u32) -> u32,
}

impl Misreading {
    fn substitute(&self, buffers: &[Buffer]) -> BackendResult<Vec<Buffer>> {
        let mut buffers = buffers.to_vec();
        for &slot in &self.slots {
            let bytes = buffers[slot].bytes();
            let mut download = self.backend.download(bytes)?;
            download.start(&[Region { buffer: buffers[slot].clone(), offset: 0, bytes }])?;
            let mut changed = Vec::new();
            download.finish(&mut |contents| {
                let words = contents.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word));
                changed.extend(words.map(self.change).flat_map(u32::to_le_bytes));
            })?;
            buffers[slot] = self.backend.allocate(bytes)?;
            self.backend.write(&buffers[slot], 0, &changed)?;
        }
        Ok(buffers)
    }
}

impl Executable for Misreading {
    fn scratch(&self) -> &[u64] {
        self.executable.scratch()
    }

    fn run(&self, buffers: &[Buffer], arguments: &[Constant]) -> BackendResult<()> {
        self.executable.run(&self.substitute(buffers)?, arguments)
    }

    fn record(&self, buffers: &[Buffer]) -> BackendResult<Box<dyn Recording>> {
        self.executable.record(&self.substitute(buffers)?)
    }
}

/// The failures of the quick cases that `filter` selects, and how many cases ran.
fn failures(filter: &str, fault: Fault) -> (Vec<String>, usize) {
    let mut selection = Selection::default();
    selection.filter = Some(filter.into());
    let mut failures = Vec::new();
    let summary = run(
        move |options| Ok(Box::new(Faulty(heapwise_backend_cpu::open(0, options)?.into(), fault))),
        &selection,
        |report| failures.extend(report.failure.clone()),
    )
    .unwrap();
    assert_eq!(summary.failed, failures.len());
    (failures, summary.passed + summary.failed)
}

/// Asserts that a case passes without the fault, and fails with it, saying `words`.
#[track_caller]
fn catches(case: &str, words: &str, fault: Fault) {
    assert_eq!(failures(case, Fault::Step(|_| ())), (vec![], 1));
    let (failures, _) = failures(case, fault);
    assert!(matches!(&failures[..], [failure] if failure.contains(words)), "{case}: {failures:#?}");
}

fn left_side(kernel: &Step) -> Option<&View> {
    match kernel {
        Step::MatMul(product) => Some(&product.a),
        Step::Linear(linear) => Some(&linear.x),
        Step::Attention(attention) => Some(&attention.k),
        _ => None,
    }
}

#[test]
fn tf32() {
    let fault = Fault::Input(left_side, |word| word.wrapping_add(0x1000) & !0x1fff);
    catches("matmul::whole_tiles_not_tf32::f32::eager", "with a tolerance of", fault);
    catches("linear::matvec::f32_bf16::eager", "with a tolerance of", fault);
    catches("attention::prefill_128_whole_tiles::f32::eager", "with a tolerance of", fault);
}

#[test]
fn bf16_that_passes_through_f16() {
    fn through_f16(bits: u32) -> u32 {
        let narrowed = f16::from_f32(bf16::from_bits(bits as u16).into());
        bf16::from_f32(narrowed.into()).to_bits().into()
    }
    let fault = Fault::Input(left_side, |word| through_f16(word >> 16) << 16 | through_f16(word));
    catches("linear::tiles_not_through_f16::bf16::eager", "elements are wrong", fault);
    catches("attention::prefill_not_through_f16::bf16::eager", "elements are wrong", fault);
}

#[test]
fn f16_that_loses_its_last_bit() {
    let fault = Fault::Input(left_side, |word| word & 0xfffe_fffe);
    catches("linear::matvec::f16_bf16::eager", "elements are wrong", fault);
}

#[test]
fn a_rope_frequency_that_is_off_by_its_last_bit() {
    let fault = Fault::Input(
        |step| match step {
            Step::Rope(Rope { angles: Angles::Frequencies(frequencies), .. }) => Some(frequencies),
            _ => None,
        },
        |word| word ^ 1,
    );
    catches("rope::half_split::f32::eager", "elements are wrong", fault);
    catches("rope::large_positions::f16::eager", "elements are wrong", fault);
}

#[test]
fn an_attention_scale_that_is_a_little_off() {
    let fault = Fault::Step(|kernel| {
        if let Step::Attention(attention) = kernel {
            attention.scale *= 1.005;
        }
    });
    catches("attention::prefill_64_ragged_tiles::f16::eager", "elements are wrong", fault);
    catches("decoder::decode_with_head_norms::f32_bf16::replayed", "output 0 of step 0", fault);
}

#[test]
fn a_mask_that_shows_one_key_too_many() {
    let fault = Fault::Step(|kernel| {
        if let Step::Attention(attention) = kernel
            && let Mask::Causal { offset, .. } = &mut attention.mask
        {
            *offset += 1;
        }
    });
    catches("attention::decode_long_cache_split::f16::eager", "got NaN", fault);
}

#[test]
fn another_random_sequence() {
    let fault = Fault::Step(|kernel| {
        if let Step::Sample(sample) = kernel
            && let Some(noise) = &mut sample.noise
        {
            noise.keys.layout.strides[0] = 0;
        }
    });
    catches("sample::each_row_has_its_own_noise::bf16::eager", "expected exactly", fault);
}

#[test]
fn an_ignored_stride() {
    let fault = Fault::Step(|kernel| {
        let (Step::Map(map) | Step::Reduce(Reduce { terms: map, .. })) = kernel else { return };
        for stride in map.inputs.iter_mut().filter_map(|input| input.layout.strides.last_mut()) {
            *stride = (*stride).min(1);
        }
    });
    catches("rearrange::slice::steps::u8::", "elements are wrong", fault);
    for table in ["arithmetic::", "reduce::", "functions::", "images::"] {
        let (failures, _) = failures(table, fault);
        assert!(!failures.is_empty(), "no case of {table} noticed");
    }
}

/// Turns a sum of rows into a map for each column, which adds it to a total that is rounded to f16.
fn accumulate_in_f16(plan: &mut Plan) {
    let steps = std::mem::take(&mut plan.steps).into_iter().flat_map(|step| {
        let Step::Reduce(Reduce { op: ReduceOp::Sum, terms }) = &step else { return vec![step] };
        let last = terms.out.rank() - 1;
        let add = |column| {
            let mut map: Map = terms.with_layouts(|layout| layout.narrow(last, column, 1));
            let term = map.expr.nodes.len() - 1;
            let sum = [Op::Output(0), Op::Binary(BinaryOp::Add, term, term + 1)];
            let ops = sum.into_iter().chain([Op::Unary(UnaryOp::ToF16, term + 2)]);
            map.expr
                .nodes
                .extend(ops.filter(|_| column > 0).map(|op| Node { op, scalar: Scalar::F32 }));
            Step::Map(map)
        };
        (0..terms.out.shape[last]).map(add).collect()
    });
    plan.steps = steps.collect();
}

#[test]
fn an_f16_accumulator() {
    let fault = Fault::Plan(accumulate_in_f16);
    catches("reduce::sum::rows::f16::eager", "with a tolerance of", fault);
    catches("reduce::sum::ones_in_f32::f16::eager", "got 2048.0, expected 5000.0", fault);
    catches("layers::softmax::rows::f16::eager", "with a tolerance of", fault);
}

fn resize_map(kernel: &mut Step, change: isize) {
    if let Step::Map(map) = kernel {
        for view in map.inputs.iter_mut().chain([&mut map.out]) {
            view.layout.shape[0] = view.shape[0].strict_add_signed(change);
        }
    }
}

#[test]
fn a_write_to_the_other_half_of_the_last_word() {
    let fault = Fault::Step(|kernel| resize_map(kernel, 1));
    catches("arithmetic::add::odd_length::f16::eager", "outside its outputs, at byte 2054", fault);
}

#[test]
fn a_write_past_the_end_of_a_buffer() {
    let fault = Fault::Step(|kernel| resize_map(kernel, 1));
    catches("astype::narrows_to_nearest::f32_bf16::eager", "outside its outputs", fault);
}

#[test]
fn an_element_that_is_never_written() {
    let fault = Fault::Step(|kernel| resize_map(kernel, -1));
    catches("arithmetic::add::odd_length::f16::eager", "at [1026]: got NaN", fault);
}

#[test]
fn a_panic_fails_its_case_and_the_run_goes_on() {
    let (failures, count) = failures("gated::silu::", Fault::Step(|_| panic!("on purpose")));
    assert!(count > 2);
    assert_eq!(failures, vec!["panicked: on purpose"; count]);
}
