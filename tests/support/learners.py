"""Every update rule under a short name, for scenarios."""

RULES = (
    *("SGD", "Momentum", "ClassicMomentum", "Nesterov", "AdaGrad", "AveragedAdaGrad"),
    *("RMSProp", "AveragedRMSProp", "FSAdaGrad", "Adam", "Adamax", "AdaDelta"),
)


def learner(api, rule, parameters, options=()):
    """Its rate and momentum change after 6 samples. The momentum starts at 0."""
    schedule = api.TrainingParameterScheduleDouble
    settings = api.AdditionalLearningOptions()
    for name in options:
        setattr(settings, name, options[name])
    rate = schedule([(3, 0.1), (1, 0.06)], 2, 2)
    momentum = schedule([(1, 0.0), (1, 0.9), (1, 0.7)], 3, 3)
    variance = schedule(0.95)
    name, *arguments = {
        "SGD": ["SGD"],
        "Momentum": ["MomentumSGD", momentum, True],
        "ClassicMomentum": ["MomentumSGD", momentum, False],
        "Nesterov": ["Nesterov", momentum, True],
        "AdaGrad": ["AdaGrad", False],
        "AveragedAdaGrad": ["AdaGrad", True],
        "RMSProp": ["RMSProp", 0.9, 8.0, 0.6, 0.5, 0.01, False],
        "AveragedRMSProp": ["RMSProp", 0.9, 8.0, 0.6, 0.5, 0.01, True],
        "FSAdaGrad": ["FSAdaGrad", momentum, True, variance],
        "Adam": ["Adam", momentum, True, variance, 1e-2, False],
        "Adamax": ["Adam", momentum, False, variance, 1e-2, True],
        "AdaDelta": ["AdaDelta", 0.8, 0.1],
    }[rule]
    return getattr(api.CNTKLib, f"{name}Learner")(parameters, rate, *arguments, settings)
