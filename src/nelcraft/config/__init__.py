"""The YAML files that users write: site profiles, and launcher configs as their jobs will see them, with positions."""
