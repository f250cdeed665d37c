//! Ridge logistic regression by Newton's method. With some thirty inputs it converges in a few steps, which a
//! replay needs: it fits hundreds of times.

use strum::{EnumCount, IntoEnumIterator};

use super::weight;
use crate::model::{Example, FollowUp, Input, Model, Outcome, Span, Time};

/// The inputs and a constant.
const SIZE: usize = Input::COUNT + 1;
const RIDGE: f64 = 4.0;
const HALF_LIFE: Span = Span::DAY.times(365);
/// With fewer outcomes of either kind there is no model.
const MIN_OF_EACH: f64 = 6.0;
/// The weight of an outcome that is only a hint.
const WEAK: f64 = 0.1;
const MAX_STEPS: usize = 12;

struct Point {
    values: [f64; SIZE],
    unrelated: bool,
    weight: f64,
}

/// Starts from `previous`, which changes only how soon it arrives.
pub fn fit(examples: &[Example], previous: Option<&Model>, at: Time) -> Option<Model> {
    let points = points(examples, at);
    let evidence =
        |unrelated| points.iter().filter(|point| point.unrelated == unrelated).map(|point| point.weight).sum::<f64>();
    if evidence(true).min(evidence(false)) < MIN_OF_EACH {
        return None;
    }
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
    Some(Model { bias: rounded(weights[Input::COUNT]), weights: by_input, threshold: None })
}

/// Whether a failure was unrelated, and how far that can be believed.
fn label(follow_up: &FollowUp) -> Option<(bool, f64)> {
    match follow_up.outcome() {
        // A rebase also brings in whatever was mended underneath, which in a stack is the author's own work.
        Some(Outcome::Unrelated) if follow_up.passed_unchanged.is_none() && follow_up.corrected.is_none() => {
            Some((true, WEAK))
        }
        // It failed twice before it passed, so it was more than a flake.
        Some(Outcome::Unrelated) if follow_up.failed_again.is_some() && follow_up.corrected.is_none() => {
            Some((true, WEAK))
        }
        Some(outcome) => Some((outcome == Outcome::Unrelated, 1.0)),
        // One failure and then a new diff: mostly real, but flakes end so too.
        None => follow_up.mended.map(|_| (false, WEAK)),
    }
}

/// A job is judged when it ends and again when its siblings have, so it is learnt from at both moments.
fn points(examples: &[Example], at: Time) -> Vec<Point> {
    let mut points = Vec::new();
    for example in examples {
        let Some((unrelated, trust)) = label(&example.job.follow_up.as_of(at)) else { continue };
        let replay = &example.replay;
        let weight = trust * weight(example, at, HALF_LIFE) / if replay.settled.is_some() { 2.0 } else { 1.0 };
        let assessments = [&replay.first].into_iter().chain(&replay.settled).filter_map(|it| it.assessment.as_ref());
        for assessment in assessments.filter(|assessment| assessment.inputs.len() == Input::COUNT) {
            let values = std::array::from_fn(|index| assessment.inputs.get(index).map_or(1.0, |value| (*value).into()));
            points.push(Point { values, unrelated, weight });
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
