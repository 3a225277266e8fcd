"""All user-facing text, JSON schemas and pages."""
