//! Ridge logistic regression by Newton's method. With some thirty inputs it converges in a few steps, which a
//! replay needs: it fits hundreds of times.

use strum::{EnumCount, IntoEnumIterator};

use super::weight;
use crate::model::{Example, Input, Model, Outcome, Span, Time};

/// The inputs and a constant.
const SIZE: usize = Input::COUNT + 1;
const RIDGE: f64 = 3.0;
const HALF_LIFE: Span = Span::DAY.times(365);
/// With fewer outcomes of either kind there is no model.
const MIN_OF_EACH: usize = 10;
const MAX_STEPS: usize = 12;

struct Point {
    values: [f64; SIZE],
    unrelated: bool,
    weight: f64,
}

/// Starts from `previous`, which changes only how soon it arrives.
pub fn fit(known: &[(&Example, Outcome)], previous: Option<&Model>, at: Time) -> Option<Model> {
    let assessed =
        |outcome| known.iter().filter(|it| it.1 == outcome && it.0.replay.first.assessment.is_some()).count();
    if assessed(Outcome::Real).min(assessed(Outcome::Unrelated)) < MIN_OF_EACH {
        return None;
    }
    let points = points(known, at);
    let mut weights = [0.0; SIZE];
    if let Some(model) = previous {
        weights[Input::COUNT] = model.bias.into();
        model.weights.iter().for_each(|(input, weight)| weights[*input as usize] = (*weight).into());
    }
    for _ in 0..MAX_STEPS {
        let step = newton_step(&points, &weights)?;
        let longest = step.iter().fold(0.0, |longest: f64, part| longest.max(part.abs()));
        // Far from the answer a full step can overshoot.
        weights.iter_mut().zip(step).for_each(|(weight, part)| *weight += part / longest.max(1.0));
        if longest < 0.1 {
            break;
        }
    }
    let rounded = |weight: f64| ((weight * 1024.0).round() / 1024.0) as f32;
    let by_input = Input::iter().zip(weights).map(|(input, weight)| (input, rounded(weight))).collect();
    Some(Model { bias: rounded(weights[Input::COUNT]), weights: by_input, licence: None })
}

/// A job is judged when it ends and again when its siblings have, so it is learnt from at both moments.
fn points(known: &[(&Example, Outcome)], at: Time) -> Vec<Point> {
    let mut points = Vec::new();
    for (example, outcome) in known {
        let replay = &example.replay;
        let weight = weight(example, at, HALF_LIFE) / if replay.settled.is_some() { 2.0 } else { 1.0 };
        let assessments = [&replay.first].into_iter().chain(&replay.settled).filter_map(|it| it.assessment.as_ref());
        for assessment in assessments.filter(|assessment| assessment.inputs.len() == Input::COUNT) {
            let values = std::array::from_fn(|index| assessment.inputs.get(index).map_or(1.0, |value| (*value).into()));
            points.push(Point { values, unrelated: *outcome == Outcome::Unrelated, weight });
        }
    }
    points
}

fn newton_step(points: &[Point], weights: &[f64; SIZE]) -> Option<[f64; SIZE]> {
    let mut gradient: [f64; SIZE] = weights.map(|weight| -RIDGE * weight);
    let mut curvature = [[0.0; SIZE]; SIZE];
    curvature.iter_mut().enumerate().for_each(|(index, row)| row[index] = RIDGE);
    for point in points {
        let odds: f64 = point.values.iter().zip(weights).map(|(value, weight)| value * weight).sum();
        let chance = 1.0 / (1.0 + (-odds).exp());
        let (miss, spread) = (f64::from(u8::from(point.unrelated)) - chance, chance * (1.0 - chance));
        for (index, value) in point.values.iter().enumerate().filter(|(_, value)| **value != 0.0) {
            gradient[index] += point.weight * miss * value;
            let scale = point.weight * spread * value;
            curvature[index].iter_mut().zip(&point.values).for_each(|(cell, other)| *cell += scale * other);
        }
    }
    solve(curvature, gradient)
}

/// Gauss-Jordan elimination. The ridge makes the matrix positive definite, so it needs no pivoting.
fn solve(mut matrix: [[f64; SIZE]; SIZE], mut right: [f64; SIZE]) -> Option<[f64; SIZE]> {
    for pivot in 0..SIZE {
        let (pivot_row, pivot_right) = (matrix[pivot], right[pivot]);
        for row in (0..SIZE).filter(|row| *row != pivot) {
            let factor = matrix[row][pivot] / pivot_row[pivot];
            matrix[row].iter_mut().zip(pivot_row).for_each(|(cell, above)| *cell -= factor * above);
            right[row] -= factor * pivot_right;
        }
    }
    let solution: [f64; SIZE] = std::array::from_fn(|index| right[index] / matrix[index][index]);
    solution.iter().all(|part| part.is_finite()).then_some(solution)
}
