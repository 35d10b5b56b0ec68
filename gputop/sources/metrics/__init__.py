"""Live readings of the cards: from a Prometheus, from exporter pods, or from their saved pages."""
