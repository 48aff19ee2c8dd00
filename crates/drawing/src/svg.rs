//! SVG. The `layout` crate places the boxes and routes the arrows, and the drawing is done here.

use std::fmt;

use anyhow::{Result, ensure};
use layout::core::base::Orientation;
use layout::core::format::{ClipHandle, RenderBackend};
use layout::core::geometry::Point;
use layout::core::style::StyleAttr;
use layout::std_shapes::shapes::{Arrow, Element, ShapeKind};
use layout::topo::layout::VisualGraph;

use super::{Graph, Node, Role};

/// The layout takes quadratic time in both of these.
const LARGEST: Extent = Extent { points: 6000, widest_row: 1500 };
/// Reducing crossings takes cubic time.
const LARGEST_TO_UNTANGLE: Extent = Extent { points: 1000, widest_row: 100 };

const LINE_HEIGHT: f64 = 15.0;
const MARGIN: f64 = 12.0;
const STYLE: &str = "\
text { font-family: 'DejaVu Sans Mono', Menlo, Consolas, monospace; text-anchor: middle }
.title { font-size: 13px; font-weight: bold; fill: #1c2430 }
.detail { font-size: 11px; fill: #4a5568 }
.arrow { fill: none; stroke: #5b6675; stroke-width: 1.3; marker-end: url(#head) }";

/// A cubic spline, as pairs of a point and a control point.
type Spline = Vec<(Point, Point)>;

/// The size of a layout. Its points are the boxes, and the bends where an arrow passes a row.
struct Extent {
    points: usize,
    widest_row: usize,
}

impl Extent {
    fn is_within(&self, limit: &Self) -> bool {
        self.points <= limit.points && self.widest_row <= limit.widest_row
    }
}

impl Graph {
    /// The picture as a self-contained SVG document.
    ///
    /// # Errors
    /// If the graph is too large to lay out in seconds. [`to_dot`](Self::to_dot) has no limit.
    pub fn to_svg(&self) -> Result<String> {
        let extent = self.extent();
        ensure!(
            extent.is_within(&LARGEST),
            "a graph of {} boxes and {} arrows is too large to draw as SVG; write it as DOT",
            self.nodes.len(),
            self.edges.len()
        );
        let (centers, arrows) = self.lay_out(extent.is_within(&LARGEST_TO_UNTANGLE));
        Ok(fmt::from_fn(|f| self.write_svg(f, &centers, &arrows)).to_string())
    }

    fn extent(&self) -> Extent {
        let mut rows = vec![0; self.nodes.len()];
        // A box's incoming arrows are added before its outgoing ones.
        for edge in &self.edges {
            rows[edge.to] = rows[edge.to].max(rows[edge.from] + 1);
        }
        let bends = self.edges.iter().flat_map(|edge| rows[edge.from] + 1..rows[edge.to]);
        let mut widths = vec![0; rows.len()];
        for row in rows.iter().copied().chain(bends).take(LARGEST.points + 1) {
            widths[row] += 1;
        }
        Extent { points: widths.iter().sum(), widest_row: widths.into_iter().max().unwrap_or(0) }
    }

    fn lay_out(&self, untangle: bool) -> (Vec<Point>, Vec<Spline>) {
        if self.nodes.is_empty() {
            return Default::default();
        }
        let direction = Orientation::TopToBottom;
        let mut graph = VisualGraph::new(direction);
        graph.dag.set_validate(false);
        let add = |node: &Node| {
            let shape = ShapeKind::new_box("");
            graph.add_node(Element::create(shape, StyleAttr::simple(), direction, node.size()))
        };
        let handles: Vec<_> = self.nodes.iter().map(add).collect();
        for edge in &self.edges {
            graph.add_edge(Arrow::simple(""), handles[edge.from], handles[edge.to]);
        }
        let mut arrows = Splines::default();
        graph.do_it(false, !untangle, false, &mut arrows);
        (handles.into_iter().map(|handle| graph.pos(handle).center()).collect(), arrows.0)
    }

    fn write_svg(
        &self,
        f: &mut fmt::Formatter,
        centers: &[Point],
        arrows: &[Spline],
    ) -> fmt::Result {
        let corners = self.nodes.iter().zip(centers).flat_map(|(node, center)| {
            let half = node.size().scale(0.5);
            [center.sub(half), center.add(half)]
        });
        let points: Vec<_> =
            corners.chain(arrows.iter().flatten().map(|&(_, point)| point)).collect();
        let range = |coordinate: fn(&Point) -> f64| {
            let bound = |pick| points.iter().map(coordinate).reduce(pick).unwrap_or(0.0);
            let (low, high) = (bound(f64::min as fn(_, _) -> _), bound(f64::max));
            (low - MARGIN, high - low + 2.0 * MARGIN)
        };
        let ((left, width), (top, height)) = (range(|point| point.x), range(|point| point.y));

        let size = format!(r#"width="{width:.0}" height="{height:.0}""#);
        let view = format!("{left:.0} {top:.0} {width:.0} {height:.0}");
        writeln!(f, r#"<svg xmlns="http://www.w3.org/2000/svg" {size} viewBox="{view}">"#)?;
        writeln!(f, "<title>{}</title>\n<style>\n{STYLE}\n</style>", escaped(&self.name))?;
        writeln!(
            f,
            r#"<marker id="head" markerWidth="7" markerHeight="6" refX="7" refY="3" orient="auto">"#
        )?;
        writeln!(f, r##"<path d="M0 0L7 3L0 6z" fill="#5b6675"/></marker>"##)?;
        writeln!(f, r#"<rect x="{left:.0}" y="{top:.0}" {size} fill="white"/>"#)?;
        for (edge, spline) in self.edges.iter().zip(arrows) {
            write_arrow(f, spline, edge.dashed)?;
        }
        self.nodes.iter().zip(centers).try_for_each(|(node, &center)| node.write(f, center))?;
        writeln!(f, "</svg>")
    }
}

impl Node {
    fn size(&self) -> Point {
        // Most characters beyond the alphabets are twice as wide.
        let columns =
            |text: &str| text.chars().map(|c| if c < '\u{2e80}' { 1.0 } else { 2.0 }).sum::<f64>();
        let details = self.details.iter().map(|line| 6.7 * columns(line));
        let width = details.fold(7.9 * columns(&self.title), f64::max);
        Point::new(width + 24.0, (1 + self.details.len()) as f64 * LINE_HEIGHT + 12.0)
    }

    fn write(&self, f: &mut fmt::Formatter, center: Point) -> fmt::Result {
        let (size, (fill, border)) = (self.size(), self.role.colors());
        let Point { x, y } = center.sub(size.scale(0.5));
        let radius = if self.role == Role::Blob { size.y / 2.0 } else { 5.0 };
        write!(f, r#"<rect x="{x:.1}" y="{y:.1}" width="{:.1}" height="{:.1}" "#, size.x, size.y)?;
        writeln!(f, r#"rx="{radius}" fill="{fill}" stroke="{border}"/>"#)?;
        for (index, line) in std::iter::once(&self.title).chain(&self.details).enumerate() {
            let class = if index == 0 { "title" } else { "detail" };
            let (x, y) = (center.x, y + 3.0 + (index + 1) as f64 * LINE_HEIGHT);
            writeln!(f, r#"<text class="{class}" x="{x:.1}" y="{y:.1}">{}</text>"#, escaped(line))?;
        }
        Ok(())
    }
}

fn write_arrow(f: &mut fmt::Formatter, spline: &Spline, dashed: bool) -> fmt::Result {
    write!(f, r#"<path class="arrow" d=""#)?;
    for (index, (first, second)) in spline.iter().enumerate() {
        let [before, between] = match index {
            0 => ["M", "C"],
            1 => [" ", " "],
            _ => ["S", " "],
        };
        write!(f, "{before}{:.1} {:.1}{between}{:.1} {:.1}", first.x, first.y, second.x, second.y)?;
    }
    writeln!(f, r#""{}/>"#, if dashed { r#" stroke-dasharray="5 4""# } else { "" })
}

fn escaped(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

/// Keeps the arrows that the layout draws, in the order of the edges, and ignores the rest.
#[derive(Default)]
struct Splines(Vec<Spline>);

impl RenderBackend for Splines {
    fn draw_arrow(
        &mut self,
        path: &[(Point, Point)],
        _: bool,
        _: (bool, bool),
        _: &StyleAttr,
        _: Option<String>,
        _: &str,
    ) {
        self.0.push(path.to_vec());
    }

    fn draw_rect(
        &mut self,
        _: Point,
        _: Point,
        _: &StyleAttr,
        _: Option<String>,
        _: Option<ClipHandle>,
    ) {
    }

    fn draw_line(&mut self, _: Point, _: Point, _: &StyleAttr, _: Option<String>) {}

    fn draw_circle(&mut self, _: Point, _: Point, _: &StyleAttr, _: Option<String>) {}

    fn draw_text(&mut self, _: Point, _: &str, _: &StyleAttr) {}

    fn create_clip(&mut self, _: Point, _: Point, _: usize) -> ClipHandle {
        0
    }
}
