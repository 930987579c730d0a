//! Compile time against the size of each module.

use std::path::Path;

use anyhow::Result;
use plotters::prelude::*;

use crate::modules::Module;

type Time = fn(&Module) -> Option<f64>;

pub fn draw(modules: &[Module], path: &Path) -> Result<()> {
    let series: [(&str, RGBColor, Time); 3] = [
        ("LLVM 22, -O2", RGBColor(213, 94, 0), |module| {
            Some(module.llvm_time)
        }),
        ("LLVM 22, -O0", RGBColor(150, 150, 150), |module| {
            module.llvm_fastest_time
        }),
        ("cranelift-bpf", RGBColor(0, 114, 178), |module| {
            Some(module.time)
        }),
    ];
    let most = |measure: fn(&Module) -> f64| 2.0 * modules.iter().map(measure).fold(1.0, f64::max);
    let slots = 1.0..most(|module| module.v3.slots.1 as f64);
    let times = 1.0..most(|module| module.llvm_time.max(module.time));

    let area = SVGBackend::new(path, (760, 460)).into_drawing_area();
    area.fill(&WHITE)?;
    let mut chart = ChartBuilder::on(&area)
        .margin(16)
        .x_label_area_size(44)
        .y_label_area_size(76)
        .build_cartesian_2d(slots.log_scale(), times.log_scale())?;
    chart
        .configure_mesh()
        .x_desc("Size of the module, in llc's instruction slots")
        .y_desc("Compile time")
        .x_label_formatter(&|slots| format!("{slots:.0}"))
        .y_label_formatter(&|&time| match time < 1e3 {
            true => format!("{time:.0} µs"),
            false => format!("{:.0} ms", time / 1e3),
        })
        .label_style(("sans-serif", 15))
        .max_light_lines(0)
        .draw()?;
    for (name, colour, time) in series {
        let points = modules
            .iter()
            .filter_map(|module| Some((module.v3.slots.1 as f64, time(module)?)));
        chart
            .draw_series(points.map(|point| Circle::new(point, 2, colour.mix(0.7).filled())))?
            .label(name)
            .legend(move |(x, y)| Circle::new((x + 10, y), 4, colour.filled()));
    }
    chart
        .configure_series_labels()
        .position(SeriesLabelPosition::UpperLeft)
        .label_font(("sans-serif", 15))
        .background_style(WHITE)
        .draw()?;
    Ok(area.present()?)
}
