"""CNTKLib: the functions that C# has as that class's static members."""

# ruff: noqa: F403
from cntk_bridge.api.function import Function as _Function
from cntk_bridge.api.functions.activations import *
from cntk_bridge.api.functions.attention import *
from cntk_bridge.api.functions.convolution import *
from cntk_bridge.api.functions.delay import *
from cntk_bridge.api.functions.effects import *
from cntk_bridge.api.functions.elementwise import *
from cntk_bridge.api.functions.images import *
from cntk_bridge.api.functions.indexing import *
from cntk_bridge.api.functions.logic import *
from cntk_bridge.api.functions.losses import *
from cntk_bridge.api.functions.matmul import *
from cntk_bridge.api.functions.normalization import *
from cntk_bridge.api.functions.pooling import *
from cntk_bridge.api.functions.random import *
from cntk_bridge.api.functions.ranking import *
from cntk_bridge.api.functions.reductions import *
from cntk_bridge.api.functions.resizing import *
from cntk_bridge.api.functions.rnn_stack import *
from cntk_bridge.api.functions.sequence_criteria import *
from cntk_bridge.api.functions.sequences import *
from cntk_bridge.api.functions.shaping import *
from cntk_bridge.api.functions.utilities import *
from cntk_bridge.api.functions.variables import *
from cntk_bridge.readers.functions import *
from cntk_bridge.training.distributed.block_momentum import *
from cntk_bridge.training.distributed.communicator import *
from cntk_bridge.training.distributed.learner import *
from cntk_bridge.training.evaluator import *
from cntk_bridge.training.learners import factories as _learners
from cntk_bridge.training.learners.factories import *
from cntk_bridge.training.schedule import *
from cntk_bridge.training.trainer import *
from cntk_bridge.values.arguments import check_all as _check_all
from cntk_bridge.values.initializers import *
from cntk_bridge.values.random.streams import *

Alias = _Function.Alias
AsComposite = _Function.AsComposite
Combine = _Function.Combine

# The exceptions check their own arguments, with messages that say more.
_check_all(globals(), but=[*_learners.__all__, "InputVariable", "PlaceholderVariable"])
