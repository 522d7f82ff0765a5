// Program.cs in F#, which leans on the overloads, optional parameters and operators in its own way.
open System.Collections.Generic
open CNTK

let device = DeviceDescriptor.CPUDevice
let shape (dimensions: int list) = NDShape.CreateNDShape dimensions
let x = Variable.InputVariable(shape [ 1 ], DataType.Float, name = "x")
let y = Variable.InputVariable(shape [ 1 ], DataType.Float)
let w = new Parameter(shape [ 1; 1 ], DataType.Float, 0.0, device)
let b = new Parameter(shape [ 1 ], DataType.Float, 0.0, device)
let model = new Variable(CNTKLib.Times(w, x)) + (b :> Variable)
let loss = CNTKLib.SquaredError(Function.op_Implicit model, y)
let learner = CNTKLib.SGDLearner(model.Parameters(), new TrainingParameterScheduleDouble(0.1, 1u))
let trainer = Trainer.CreateTrainer(model, loss, loss, ResizeArray [ learner ])
let batch (numbers: float32 list) = Value.CreateBatch(shape [ 1 ], numbers, device)

for _ in 1..100 do
    trainer.TrainMinibatch(dict [ x, batch [ -1.f; 0.f; 1.f ]; y, batch [ -1.f; 1.f; 3.f ] ], false, device) |> ignore

let outputs = Dictionary<Variable, Value>(dict [ model.Output, null ])
model.Evaluate(dict [ x, batch [ 10.f ] ], outputs, device)
printfn "%.2f" (outputs.[model.Output].GetDenseData<float32>(model.Output).[0].[0])
