"""The robustness appendix: results become plain content, which is rendered as HTML, LaTeX and CSV."""
