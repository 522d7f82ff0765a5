// A library that was compiled against CNTK, with CNTK's types in its own interface.
using System.Collections.Generic;
using CNTK;

namespace NAMESPACE
{
    public static class Layers
    {
        public static Function Scale(Variable input, float factor) =>
            CNTKLib.ElementTimes(new Parameter(new[] { 1 }, DataType.Float, factor, DeviceDescriptor.CPUDevice), input);

        public static float Run(Function model, float number)
        {
            var arguments = new VariableVector();
            arguments.Add(model.Arguments[0]);
            var inputs = new Dictionary<Variable, Value>();
            foreach (Variable argument in arguments)
            {
                inputs[argument] = Value.CreateBatch(argument.Shape, new[] { number }, DeviceDescriptor.CPUDevice);
            }

            var outputs = new Dictionary<Variable, Value> { { model.Output, null } };
            model.Evaluate(inputs, outputs, DeviceDescriptor.CPUDevice);
            return outputs[model.Output].GetDenseData<float>(model.Output)[0][0];
        }
    }
}
