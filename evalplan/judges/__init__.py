"""Model judges against a reference: agreement, fitness, slices and drift."""
