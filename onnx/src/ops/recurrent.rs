//! RNN, GRU and LSTM. The inputs of all tokens are projected at once, and then a scan takes the turns.

use heapwise_core::{DType, Result, Tensor, nn, scan};

use super::call::{along, cast, dims, invalid};
use super::{Call, Outcome};

ops! { c:
    "GRU" => recur(c, &GRU),
    "LSTM" => recur(c, &LSTM),
    "RNN" => recur(c, &RNN),
}

struct Cell {
    gates: usize,
    /// How many tensors it carries. The first is the hidden state.
    states: usize,
    activations: &'static [&'static str],
    /// The next state, from the last one and a token's projected input.
    step: fn(&Direction, &[Tensor], &Tensor) -> Result<Vec<Tensor>>,
}

const RNN: Cell = Cell { gates: 1, states: 1, activations: &["Tanh"], step: simple_step };
const GRU: Cell = Cell { gates: 3, states: 1, activations: &["Sigmoid", "Tanh"], step: gru_step };
const LSTM: Cell =
    Cell { gates: 4, states: 2, activations: &["Sigmoid", "Tanh", "Tanh"], step: lstm_step };

/// The weights and settings of one direction.
struct Direction {
    hidden: usize,
    recurrence: Tensor,
    recurrence_bias: Tensor,
    peepholes: Option<Vec<Tensor>>,
    activations: Vec<Activation>,
    clip: Option<f32>,
    resets_after_linear: bool,
    couples_input_and_forget: bool,
}

#[derive(Clone, Copy)]
struct Activation {
    function: Function,
    alpha: f32,
    beta: f32,
}

type Function = fn(&Tensor, f32, f32) -> Result<Tensor>;

/// Each with the defaults of the parameters that it takes: alpha, and then beta.
const FUNCTIONS: &[(&str, &[f32], Function)] = &[
    ("Affine", &[1.0, 0.0], |x, alpha, beta| x.multiply(alpha)?.add(beta)),
    ("Elu", &[1.0], |x, alpha, _| x.elu(alpha)),
    ("HardSigmoid", &[0.2, 0.5], |x, alpha, beta| x.multiply(alpha)?.add(beta)?.clip(0, 1)),
    ("LeakyRelu", &[0.01], |x, alpha, _| x.leaky_relu(alpha)),
    ("Relu", &[], |x, _, _| x.relu()),
    ("ScaledTanh", &[1.0, 1.0], |x, alpha, beta| x.multiply(beta)?.tanh()?.multiply(alpha)),
    ("Sigmoid", &[], |x, _, _| x.sigmoid()),
    ("Softplus", &[], |x, _, _| x.softplus()),
    ("Softsign", &[], |x, _, _| x / x.abs()?.add(1)?),
    ("Tanh", &[], |x, _, _| x.tanh()),
    ("ThresholdedRelu", &[1.0], |x, alpha, _| x.greater(alpha)?.r#where(x, 0)),
];

/// Those of all directions.
fn activations(c: &Call<'_>, cell: &Cell, directions: usize) -> Outcome<Vec<Activation>> {
    let names = match c.texts("activations")? {
        Some(names) => names.iter().map(String::as_str).collect(),
        None => cell.activations.repeat(directions),
    };
    require!(names.len() >= directions * cell.activations.len(), "it has too few `activations`");
    let lists = [c.floats("activation_alpha")?, c.floats("activation_beta")?];
    let mut lists = lists.map(|own| own.unwrap_or_default().iter().copied());
    let activation = |name: &str| {
        let found = FUNCTIONS.iter().find(|(own, ..)| own.eq_ignore_ascii_case(name));
        let (_, defaults, function) =
            found.ok_or_else(|| invalid(format!("there is no activation {name}")))?;
        let [alpha, beta] =
            [0, 1].map(|at| defaults.get(at).map_or(0.0, |&own| lists[at].next().unwrap_or(own)));
        Ok(Activation { function: *function, alpha, beta })
    };
    names.into_iter().map(activation).collect()
}

impl Direction {
    fn activate(&self, place: usize, x: &Tensor) -> Result<Tensor> {
        let Activation { function, alpha, beta } = self.activations[place];
        function(x, alpha, beta)
    }

    /// As `activate`, for the sum that feeds a gate.
    fn gate(&self, place: usize, x: &Tensor) -> Result<Tensor> {
        self.activate(place, &self.clip.map_or(Ok(x.clone()), |limit| x.clip(-limit, limit))?)
    }

    /// What the hidden state adds to `count` gates from the `first`.
    fn recur(&self, hidden: &Tensor, first: usize, count: usize) -> Result<Tensor> {
        let part = |own: &Tensor| own.narrow(0, first * self.hidden, count * self.hidden);
        nn::linear_with_bias(hidden, &part(&self.recurrence)?, &part(&self.recurrence_bias)?)
    }

    fn gates(&self, sums: &Tensor, count: usize) -> Result<Vec<Tensor>> {
        sums.split(&vec![self.hidden; count], 1)
    }
}

fn simple_step(own: &Direction, state: &[Tensor], input: &Tensor) -> Result<Vec<Tensor>> {
    Ok(vec![own.gate(0, &own.recur(&state[0], 0, 1)?.add(input)?)?])
}

fn gru_step(own: &Direction, state: &[Tensor], input: &Tensor) -> Result<Vec<Tensor>> {
    let (last, inputs) = (&state[0], own.gates(input, 3)?);
    let gates = if own.resets_after_linear { 3 } else { 2 };
    let recurred = own.gates(&own.recur(last, 0, gates)?, gates)?;
    let update = own.gate(0, &inputs[0].add(&recurred[0])?)?;
    let reset = own.gate(0, &inputs[1].add(&recurred[1])?)?;
    let remembered = match recurred.get(2) {
        Some(linear) => linear.multiply(&reset)?,
        None => own.recur(&last.multiply(&reset)?, 2, 1)?,
    };
    let candidate = own.gate(1, &inputs[2].add(remembered)?)?;
    Ok(vec![((1.0 - &update) * candidate + (&update * last)?)?])
}

fn lstm_step(own: &Direction, state: &[Tensor], input: &Tensor) -> Result<Vec<Tensor>> {
    // The gates are those of the input, the output, forgetting, and then the new cell.
    let sums = own.gates(&own.recur(&state[0], 0, 4)?.add(input)?, 4)?;
    let gate = |place: usize, cell: &Tensor| match &own.peepholes {
        Some(peepholes) => own.gate(0, &sums[place].add(peepholes[place].multiply(cell)?)?),
        None => own.gate(0, &sums[place]),
    };
    let admit = gate(0, &state[1])?;
    let keep = if own.couples_input_and_forget { (1.0 - &admit)? } else { gate(2, &state[1])? };
    let cell = (keep * &state[1] + (admit * own.gate(1, &sums[3])?)?)?;
    Ok(vec![gate(1, &cell)?.multiply(own.activate(2, &cell)?)?, cell])
}

/// Between `layout` 1, which has the batch first, and the usual one, either way.
fn by_layout(c: &Call<'_>, x: Tensor) -> Outcome {
    Ok(if c.flag("layout", false)? { x.transpose(0, 1)? } else { x })
}

/// Gives the hidden state at each token, and then the last states.
fn run_direction(
    c: &Call<'_>,
    cell: &Cell,
    index: isize,
    is_reversed: bool,
    activations: &[Activation],
) -> Outcome<Vec<Tensor>> {
    let (x, recurrence) = (by_layout(c, c.wide(0)?)?, c.tensor(2)?.slice(index)?);
    let ([tokens, batch, _], [rows, hidden]) = (dims(&x)?, dims(&recurrence)?);
    require!(rows == cell.gates * hidden, "the recurrence must have {} gates", cell.gates);
    let biases = c
        .optional(3)?
        .map_or_else(|| c.full(DType::F32, &[2 * rows], 0), |own| Ok(own.slice(index)?))?;
    let peepholes = c.optional_wide(7)?.map(|own| own.slice(index)?.split(&[hidden; 3], 0));
    let direction = Direction {
        hidden,
        recurrence,
        recurrence_bias: biases.narrow(0, rows, rows)?,
        peepholes: peepholes.transpose()?,
        activations: activations.into(),
        clip: c.maybe_float("clip")?,
        resets_after_linear: c.flag("linear_before_reset", false)?,
        couples_input_and_forget: c.flag("input_forget", false)?,
    };
    let first = (5..5 + cell.states).map(|place| match c.optional_wide(place)? {
        Some(given) => Ok(by_layout(c, given)?.slice(index)?),
        None => c.full(DType::F32, &[batch, hidden], 0),
    });

    let in_order = |own: &Tensor| if is_reversed { own.flip(0) } else { Ok(own.clone()) };
    let projected =
        nn::linear_with_bias(&x, &c.tensor(1)?.slice(index)?, &biases.narrow(0, 0, rows)?)?;
    let mut sequences = vec![in_order(&projected)?];
    if let Some(lengths) = c.optional(4)? {
        let lengths = along(&cast(&lengths, DType::I64)?, 1, 3)?;
        sequences.push(in_order(&along(&c.indices(tokens)?, 0, 3)?.less(lengths)?)?);
    }
    let (last, outputs) =
        scan(&first.collect::<Outcome<Vec<_>>>()?, &sequences, None, |state, token| {
            let next = (cell.step)(&direction, state, &token[0])?;
            // Past the length of its row, a token keeps the state and gives zeros.
            let is_real = token.get(1);
            for (old, new) in state.iter_mut().zip(&next) {
                *old = is_real.map_or(Ok(new.clone()), |own| own.r#where(new, &*old))?;
            }
            Ok(vec![is_real.map_or(Ok(next[0].clone()), |own| own.r#where(&next[0], 0))?])
        })?;
    Ok([vec![in_order(&outputs[0])?], last].concat())
}

fn recur(c: &Call<'_>, cell: &Cell) -> Outcome<Vec<Tensor>> {
    let reversals: &[bool] =
        match c.choice("direction", &["forward", "reverse", "bidirectional"])? {
            "forward" => &[false],
            "reverse" => &[true],
            _ => &[false, true],
        };
    let activations = activations(c, cell, reversals.len())?;
    let directions = (0..).zip(reversals).zip(activations.chunks(cell.activations.len()));
    let directions = directions
        .map(|((index, &is_reversed), own)| run_direction(c, cell, index, is_reversed, own));
    let directions = directions.collect::<Outcome<Vec<_>>>()?;
    let stacked = |place: usize, axis| {
        c.like_first(&Tensor::stack(
            &Vec::from_iter(directions.iter().map(|own| &own[place])),
            axis,
        )?)
    };
    let outputs = stacked(0, 1)?;
    let outputs =
        if c.flag("layout", false)? { outputs.permute_dims(&[2, 0, 1, 3])? } else { outputs };
    let states = (1..=cell.states).map(|place| by_layout(c, stacked(place, 0)?));
    [Ok(outputs)].into_iter().chain(states).collect()
}
