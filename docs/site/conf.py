"""Sphinx's settings for `make docs`. Its source folder is the repository, as on GitHub."""

import sys
from pathlib import Path

import openenv

sys.path.append(str(Path(__file__).parent))

project = html_title = "openenv-runtime"
release = openenv.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon", "navigation", "public"]

root_doc = "docs/index"
include_patterns = ["*.md", "docs/**.md", "examples/**.md"]
exclude_patterns = [".*", "build"]

myst_heading_anchors = 6
# A link must name a file or a heading. GitHub would not find a Python name.
myst_ref_domains = ["std"]
highlight_language = "text"

autodoc_mock_imports = ["ray", "stable_baselines3", "tensordict", "torch", "torchrl"]
autodoc_default_options = {"undoc-members": True}
autodoc_member_order = "bysource"
autodoc_inherit_docstrings = False
autodoc_preserve_defaults = True
autodoc_use_type_comments = False
default_role = "literal"
napoleon_use_ivar = True
add_module_names = False
python_maximum_signature_line_length = 88
python_use_unqualified_type_names = True
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_static_path = ["static"]
html_css_files = ["site.css"]
html_extra_path = ["top"]
html_copy_source = html_show_copyright = html_show_sphinx = False
html_domain_indices = html_use_index = False
