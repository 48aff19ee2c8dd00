//! How much two boxes overlap.
//!
//! The measure is intersection over union. For rotated boxes, one is clipped against the four sides
//! of the other, as in the Sutherland–Hodgman algorithm, and the shoelace formula gives the area of
//! the polygon that remains.

use smallvec::SmallVec;

use super::boxes::{Coordinates, Format};

type Point = [f64; 2];

impl Format {
    /// The area of the intersection over that of the union.
    #[inline]
    pub(super) fn overlap(self, a: &Coordinates, b: &Coordinates) -> f32 {
        let (shared, areas) = if self.rotated {
            (rotated_intersection(a, b), a[2] * a[3] + b[2] * b[3])
        } else {
            let area =
                |of: &Coordinates| (of[2] - of[0] + self.extra) * (of[3] - of[1] + self.extra);
            let side =
                |at: usize| (a[at + 2].min(b[at + 2]) - a[at].max(b[at]) + self.extra).max(0.0);
            (side(0) * side(1), area(a) + area(b))
        };
        shared / (areas - shared)
    }
}

/// Expresses `a` in the frame of `b`, where `b` is upright and centred, and clips it along its sides.
fn rotated_intersection(a: &Coordinates, b: &Coordinates) -> f32 {
    let [ax, ay, aw, ah, a_angle] = a.map(f64::from);
    let [bx, by, bw, bh, b_angle] = b.map(f64::from);
    let reach = (aw.abs() + ah.abs() + bw.abs() + bh.abs()) / 2.0;
    if (ax - bx).abs() > reach || (ay - by).abs() > reach {
        return 0.0;
    }
    let [x, y] = rotate([ax - bx, ay - by], (-b_angle).to_radians().sin_cos());
    let rotation = (a_angle - b_angle).to_radians().sin_cos();
    let corners = [[-0.5, -0.5], [0.5, -0.5], [0.5, 0.5], [-0.5, 0.5]].map(|[across, down]| {
        let [dx, dy] = rotate([across * aw, down * ah], rotation);
        [x + dx, y + dy]
    });
    let mut polygon = Polygon::from_slice(&corners);
    for (axis, side) in [bw, bh].into_iter().enumerate() {
        for sign in [-1.0, 1.0] {
            polygon = clip(&polygon, |point| side.abs() / 2.0 - sign * point[axis]);
        }
    }
    (edges(&polygon).map(|(p, q)| p[0] * q[1] - p[1] * q[0]).sum::<f64>().abs() / 2.0) as f32
}

/// Counter-clockwise as an image shows it, where y points down.
fn rotate([x, y]: Point, (sin, cos): (f64, f64)) -> Point {
    [x * cos + y * sin, y * cos - x * sin]
}

type Polygon = SmallVec<[Point; 8]>;

fn edges(polygon: &[Point]) -> impl Iterator<Item = (Point, Point)> {
    polygon.iter().copied().zip(polygon.iter().copied().cycle().skip(1))
}

/// The part of a convex polygon where the linear function `depth` is not negative.
fn clip(polygon: &[Point], depth: impl Fn(Point) -> f64) -> Polygon {
    let mut kept = Polygon::new();
    for (p, q) in edges(polygon) {
        let from = depth(p);
        let to = depth(q);
        if from >= 0.0 {
            kept.push(p);
        }
        if from * to < 0.0 {
            kept.push([0, 1].map(|axis| p[axis] + (q[axis] - p[axis]) * from / (from - to)));
        }
    }
    kept
}

#[cfg(test)]
mod tests {
    use super::Format;

    #[test]
    fn rotated_boxes_overlap_as_geometry_says() {
        let octagon = 8.0 * (2f32.sqrt() - 1.0);
        let cases = [
            ([5.0, 5.0, 2.0, 2.0, 20.0], [5.0, 5.0, 2.0, 2.0, 65.0], octagon / (8.0 - octagon)),
            ([1.0, 2.0, 6.0, 2.0, 33.0], [1.0, 2.0, 2.0, 6.0, 123.0], 1.0),
            ([0.0, 0.0, 2.0, 2.0, 0.0], [2.0, 0.0, 2.0, 2.0, 0.0], 0.0),
            // A positive angle lifts the right end.
            ([0.0, 0.0, 20.0, 2.0, 45.0], [4.0, -4.0, 1.0, 1.0, 0.0], 1.0 / 40.0),
            ([0.0, 0.0, 20.0, 2.0, 45.0], [4.0, 4.0, 1.0, 1.0, 0.0], 0.0),
        ];
        let format = Format { rotated: true, extra: 1.0 };
        for (a, b, expected) in cases {
            for found in [format.overlap(&a, &b), format.overlap(&b, &a)] {
                assert!((found - expected).abs() < 1e-6, "{a:?} and {b:?}: {found}");
            }
        }
    }
}
