"""CNTKLib: the functions that C# has as that class's static members."""

# ruff: noqa: F403
from cntk_bridge.model.function import Function as _Function
from cntk_bridge.model.library.activations import *
from cntk_bridge.model.library.convolution import *
from cntk_bridge.model.library.delay import *
from cntk_bridge.model.library.effects import *
from cntk_bridge.model.library.elementwise import *
from cntk_bridge.model.library.images import *
from cntk_bridge.model.library.indexing import *
from cntk_bridge.model.library.logic import *
from cntk_bridge.model.library.losses import *
from cntk_bridge.model.library.normalization import *
from cntk_bridge.model.library.pooling import *
from cntk_bridge.model.library.products import *
from cntk_bridge.model.library.random import *
from cntk_bridge.model.library.reductions import *
from cntk_bridge.model.library.rnn_stack import *
from cntk_bridge.model.library.sequence_criteria import *
from cntk_bridge.model.library.sequences import *
from cntk_bridge.model.library.shaping import *
from cntk_bridge.model.library.utilities import *
from cntk_bridge.model.library.variables import *
from cntk_bridge.readers.library import *
from cntk_bridge.training import learners as _learners
from cntk_bridge.training.communicator import *
from cntk_bridge.training.distributed import *
from cntk_bridge.training.evaluator import *
from cntk_bridge.training.learners import *
from cntk_bridge.training.ranking import *
from cntk_bridge.training.schedule import *
from cntk_bridge.training.trainer import *
from cntk_bridge.values.arguments import check_all as _check_all
from cntk_bridge.values.initializers import *
from cntk_bridge.values.random import *

Alias = _Function.Alias
AsComposite = _Function.AsComposite
Combine = _Function.Combine

_check_all(globals(), but=_learners.__all__)  # those check for themselves, and can say more
