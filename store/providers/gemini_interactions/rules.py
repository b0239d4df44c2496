"""What the Interactions API accepts. Its models are those of `generateContent`."""

from dataclasses import replace

from store.providers.gemini import rules as generate_content

RULES = replace(
    generate_content.RULES,
    # A result names its call by id alone.
    default=replace(generate_content.RULES.default, ids_repeat=False),
)
