//! The rates as bars: a panel for each shape, each on its own linear scale.

use crate::entrant::System;
use crate::shape::Shape;

const ROW: usize = 19;
const LABELS_END: usize = 280;
const LONGEST_BAR: f64 = 400.0;

fn colour(system: System) -> &'static str {
    match system {
        System::Quorlock => "#0b62c4",
        System::QuorlockZookeeperClient => "#7db3ee",
        System::Zookeeper | System::Etcd => "#6e7781",
        System::Redis => "#d0d7de",
    }
}

pub fn draw(panels: &[(Shape, Vec<(System, f64)>)]) -> String {
    let title = "Lock-and-unlock cycles a second. Redis is one node that syncs no write.";
    let mut parts = vec![format!(r#"<text x="12" y="22" font-weight="bold">{title}</text>"#)];
    let mut y = 2 * ROW;
    for (shape, bars) in panels {
        let most = bars.iter().map(|(_, rate)| *rate).fold(1.0, f64::max);
        parts.push(format!(r#"<text x="12" y="{}" font-weight="bold">{shape}</text>"#, y + 12));
        for (system, rate) in bars {
            let (x, width, fill) = (LABELS_END + 8, LONGEST_BAR * rate / most, colour(*system));
            let (baseline, end) = (y + 12, x as f64 + width + 6.0);
            parts.extend([
                format!(
                    r#"<text x="{LABELS_END}" y="{baseline}" text-anchor="end">{system}</text>"#
                ),
                format!(r#"<rect x="{x}" y="{y}" width="{width:.1}" height="15" fill="{fill}"/>"#),
                format!(r#"<text x="{end:.1}" y="{baseline}">{rate:.0}</text>"#),
            ]);
            y += ROW;
        }
        y += ROW;
    }
    let style = r#"font-family="sans-serif" font-size="13""#;
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"760\" height=\"{y}\" {style}>\n\
         <rect width=\"100%\" height=\"100%\" fill=\"white\"/>\n{}\n</svg>\n",
        parts.join("\n")
    )
}
