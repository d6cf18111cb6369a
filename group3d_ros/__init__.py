# Used from the source tree only: it lets this folder find the msg and srv packages that colcon generates.
from pkgutil import extend_path

__path__ = extend_path(__path__, __name__)
