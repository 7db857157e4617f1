"""Order reduction and pruning by Optimal Brain Surgeon (Hassibi and Stork, 1993).

Each step removes the gains whose removal costs least under a quadratic model of the cost, and
adjusts the others to compensate.
"""

import numpy as np

from hardwire._typing import Floats, Ints
from hardwire.identification.operands import OperandKind
from hardwire.policies.state_feedback import LinearLaw


def list_operand_removals(law: LinearLaw, hessian: Floats) -> list[Floats]:
    """Return the gains of `law` with successively fewer operands, starting with all of them."""
    indices = np.arange(law.gains.size).reshape(law.gains.shape)
    groups = indices.T[~law.get_kind_mask(OperandKind.CONSTANT)]
    return _eliminate_groups(law, hessian, groups)


def list_gain_removals(law: LinearLaw, hessian: Floats) -> list[Floats]:
    """Return the gains of `law` with successively more zeros, starting with the present ones."""
    indices = np.arange(law.gains.size).reshape(law.gains.shape)
    groups = indices[:, ~law.get_kind_mask(OperandKind.CONSTANT)].reshape(-1, 1)
    return _eliminate_groups(law, hessian, groups)


def _eliminate_groups(law: LinearLaw, hessian: Floats, groups: Ints) -> list[Floats]:
    """Zero one row of `groups`, which are indices of the flattened gains, after another."""
    scales = np.sqrt(np.diag(hessian))
    weights = law.gains.ravel() * scales
    inverse = np.linalg.inv(hessian / np.outer(scales, scales))
    is_active = np.ones(len(weights), bool)
    path = [law.gains]
    while len(groups):
        blocks = inverse[groups[:, :, None], groups[:, None, :]]
        multipliers = np.linalg.solve(blocks, weights[groups][:, :, None])[:, :, 0]
        best = (multipliers * weights[groups]).sum(axis=1).argmin()
        group = groups[best]
        weights = weights - inverse[:, group] @ multipliers[best]
        inverse = inverse - inverse[:, group] @ np.linalg.solve(blocks[best], inverse[group])
        is_active[group] = False
        groups = np.delete(groups, best, axis=0)
        path.append((is_active * weights / scales).reshape(law.gains.shape))
    return path
