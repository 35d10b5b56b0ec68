"""Speed and memory, as ratios within one run. docs/performance.rst has the figures."""
